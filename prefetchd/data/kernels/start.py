"""These do nothing, and go with their last callers."""


def compile_elsewhere(ask: object) -> None:
    pass


def prepare_kernels() -> None:
    pass
