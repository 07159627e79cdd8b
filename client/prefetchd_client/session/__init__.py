"""Talking to the daemon: connecting, requesting batches, leases and recovery."""
