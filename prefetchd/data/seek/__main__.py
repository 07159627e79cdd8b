"""`python -m prefetchd.data.seek` compiles the kernels, unless they are in the cache already."""

from __future__ import annotations

import os
import sys

from prefetchd.system import linux


def main(parent: int | None) -> None:
    if parent:
        os.setsid()
        linux.die_with_parent(parent)
        linux.set_process_name("prefetchd-jit")
    # Settings meant for the user's own kernels, such as NUMBA_DISABLE_JIT, would break these.
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    try:
        from prefetchd.data.seek.compiled import Compiled
        from prefetchd.data.seek.disk import make_folder, seek_folder

        make_folder(seek_folder())
        Compiled(seek_folder()).compile()
    except Exception as error:
        sys.exit(
            "prefetchd cannot compile its kernels for seek points, so crops are cut from whole "
            f"JPEGs, which is slower: {type(error).__name__}: {error}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else None)
