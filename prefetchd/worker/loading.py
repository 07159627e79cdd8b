"""Makes the producer for a dataset, however that has reached this process."""

from __future__ import annotations

import gc
import importlib
import io
from collections.abc import Callable

import torch

from prefetchd.worker.datasets import DatasetProducer
from prefetchd.worker.inputs import Inputs
from prefetchd.worker.lanes import StreamProducer
from prefetchd.worker.user_code import built
from prefetchd_client.pickling.canonical import CanonicalUnpickler
from prefetchd_client.pickling.objects import ObjectCodec
from prefetchd_client.pickling.settings import ModuleSettings, read_settings, watched_modules
from prefetchd_client.protocol.datasets import Payload, UserCode, decode_surroundings, is_stream


def producer_for(
    code: UserCode, codec: ObjectCodec, fresh: Callable[[], bool] = lambda: True
) -> DatasetProducer | StreamProducer:
    kind = StreamProducer if is_stream(code.dataset) else DatasetProducer
    return kind(code, codec, fresh)


def load_pickled(
    description: bytes, snapshot: io.FileIO
) -> tuple[DatasetProducer | StreamProducer, ModuleSettings]:
    """The settings are the modules' as they were imported, for the rank to compare with its own."""
    decode_surroundings(description).adopt()
    torch.set_num_threads(1)
    with Inputs() as inputs:
        payload, known = _read(snapshot)
        torch.set_default_dtype(payload.default_dtype)
        for (module, name), value in payload.pillow.items():
            setattr(importlib.import_module(module), name, value)
        settings = read_settings(watched_modules(payload.code.roots()))
        producer = producer_for(built(payload.code), ObjectCodec(known), inputs.unchanged)
    later = watched_modules(producer.code.roots()) - settings.keys()
    return producer, settings | read_settings(later)


def _read(snapshot: io.FileIO) -> tuple[Payload, list[object]]:
    gc.disable()  # Collections would more than double the time for millions of new objects.
    try:
        with io.BufferedReader(snapshot) as file:
            file.seek(0)
            unpickler = CanonicalUnpickler(file)
            return unpickler.load(), unpickler.load()
    finally:
        gc.enable()
