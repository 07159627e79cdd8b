"""Bytes by name, wherever they lie."""
