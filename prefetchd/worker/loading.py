"""Loads a user's dataset from its pickle, in a template that the daemon has started."""

from __future__ import annotations

import gc
import io
from collections.abc import Callable

import torch

from prefetchd.worker.inputs import Inputs
from prefetchd.worker.producers import producer_for
from prefetchd.worker.user_code import UserProducer, built
from prefetchd_client.pickling.canonical import CanonicalUnpickler
from prefetchd_client.pickling.objects import ObjectCodec
from prefetchd_client.pickling.settings import apply_settings
from prefetchd_client.protocol.datasets import Payload, decode_surroundings


def load_pickled(description: bytes, snapshot: io.FileIO) -> UserProducer:
    """Return the dataset's producer, with the modules set as the rank has set them."""
    decode_surroundings(description).adopt()
    torch.set_num_threads(1)
    with Inputs() as inputs:
        return producer_from(*_read(snapshot), inputs.unchanged)


def producer_from(
    payload: Payload, known: list[object], fresh: Callable[[], bool] = lambda: True
) -> UserProducer:
    torch.set_default_dtype(payload.default_dtype)
    apply_settings(payload.settings, payload.code.name)
    return producer_for(built(payload.code), ObjectCodec(known), fresh)


def _read(snapshot: io.FileIO) -> tuple[Payload, list[object]]:
    gc.disable()  # Collections would more than double the time for millions of new objects.
    try:
        with io.BufferedReader(snapshot) as file:
            file.seek(0)
            unpickler = CanonicalUnpickler(file)
            return unpickler.load(), unpickler.load()
    finally:
        gc.enable()
