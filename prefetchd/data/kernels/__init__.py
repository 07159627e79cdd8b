"""Holds the command that checks the kernels, which are in `prefetchd.kernels`."""
