"""From an image file to decoded pixels."""

HEAD_BYTES = 2**18
"""A file's first read: the whole of most training images, and the header of nearly all others."""
