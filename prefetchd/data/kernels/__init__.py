"""Compiled loops for the built-in path. docs/seek-points.md says how they are made and loaded.

They are optional, so whoever calls one has a second way to the very same bytes.
"""
