"""Carries the functions of a recipe to the template, which runs under the rank's own Python."""

from __future__ import annotations

import io

from prefetchd_client.datasets import environment
from prefetchd_client.errors import DataError
from prefetchd_client.pickling.canonical import CanonicalPickler
from prefetchd_client.pickling.functions import Functions
from prefetchd_client.pickling.settings import collect_settings
from prefetchd_client.pickling.walk import path_to
from prefetchd_client.protocol.encoding import MAX_MESSAGE_BYTES, encode
from prefetchd_client.protocol.messages import Runtime
from prefetchd_client.text import format_size

_LIMIT = MAX_MESSAGE_BYTES // 2


def pack_functions(functions: Functions) -> tuple[bytes, Runtime]:
    pickler = CanonicalPickler(file := io.BytesIO())
    advice = "Have the function open or make it on first use."
    try:
        pickler.dump((functions, collect_settings({"functions": functions})))
    except Exception as error:
        path = path_to(pickler.latest, {"recipe.functions": functions}) or "part of a function"
        kind = type(pickler.latest).__name__
        raise DataError(f"Cannot send {path}, a {kind}: {error}. {advice}") from error
    if file.tell() > _LIMIT:
        raise DataError(
            f"A recipe's functions hold {format_size(file.tell())} of data, and the limit is "
            f"{format_size(_LIMIT)}. {advice}"
        )
    return encode((environment.surroundings(), file.getvalue())), environment.runtime()
