"""`python -m prefetchd.data.seek` is `python -m prefetchd.data.kernels` by its first name."""

from prefetchd.data.kernels.__main__ import main

if __name__ == "__main__":
    main(None)
