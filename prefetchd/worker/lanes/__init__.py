"""Lanes: each computes what one of DataLoader's workers would, from the same chain of states."""
