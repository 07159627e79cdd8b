"""A dataset opened for reading: its indexes, built if need be, and its classes."""
