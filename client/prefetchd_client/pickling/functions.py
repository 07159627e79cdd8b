"""A recipe's functions as they travel: the rank's surroundings, and a pickle."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

from prefetchd_client.pickling.canonical import CanonicalUnpickler
from prefetchd_client.pickling.settings import apply_settings
from prefetchd_client.protocol.datasets import Surroundings
from prefetchd_client.protocol.encoding import Decoder

Functions = list[Callable[..., Any]]
_decode: Decoder[tuple[Surroundings, bytes]] = Decoder(tuple[Surroundings, bytes])


def unpack_functions(code: bytes) -> Functions:
    rank, pickled = _decode(code)
    rank.adopt()
    functions, settings = CanonicalUnpickler(io.BytesIO(pickled)).load()
    apply_settings(settings, "a recipe's functions")
    return list(functions)
