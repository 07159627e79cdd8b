"""`python -m prefetchd.data.kernels` compiles the kernels, unless they are in the cache already."""

from __future__ import annotations

import os
import sys

from prefetchd.system import disks, linux


def main(parent: int | None) -> None:
    if parent:
        os.setsid()
        linux.die_with_parent(parent)
        linux.set_process_name("prefetchd-jit")
    # Settings meant for the user's own kernels, such as NUMBA_DISABLE_JIT, would break these.
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    try:
        from prefetchd.data.kernels.compiled import Compiled
        from prefetchd.data.kernels.start import kernels_folder

        disks.make_private_folder(kernels_folder())
        Compiled(kernels_folder()).compile()
    except Exception as error:
        sys.exit(
            "prefetchd cannot compile its kernels, so images load more slowly: "
            f"{type(error).__name__}: {error}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else None)
