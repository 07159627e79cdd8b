"""A small C library of loops over pixels and JPEG codes. docs/seek-points.md describes it.

`c/` has the source, `build` compiles it, and `library` loads and calls it.
"""
