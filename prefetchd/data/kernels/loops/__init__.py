"""The loops that Numba compiles. Only the compiler's process and the tests import them.

Nothing here allocates or raises. Arrays come from the caller, whole numbers are int64, and a
negative result means that the input is not what its format describes.
"""
