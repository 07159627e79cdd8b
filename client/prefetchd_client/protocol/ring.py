"""The ring's memory: one sealed memfd, whose pages are allocated as they are first written."""

import io
import mmap
import os


def map_memory(file: io.FileIO) -> mmap.mmap:
    """Map the whole file, writable, and close it.

    Never close the result: an array on a closed map segfaults. It goes with its last reference.
    """
    with file:
        return mmap.mmap(file.fileno(), 0)


def touched_bytes(file: io.FileIO) -> int:
    return os.fstat(file.fileno()).st_blocks * 512
