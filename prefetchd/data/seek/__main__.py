"""`python -m prefetchd.data.seek` is another name for `python -m prefetchd.data.kernels`."""

from prefetchd.data.kernels.__main__ import main

if __name__ == "__main__":
    main(None)
