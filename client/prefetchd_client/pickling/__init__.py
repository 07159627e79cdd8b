"""Pickling a user's objects, and looking through what they refer to."""
