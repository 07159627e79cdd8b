"""Serving frameworks: `install`, and a module for each framework that needs more."""
