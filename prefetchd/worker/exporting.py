"""Writes a worker's dataset to a file, from which a cluster can compute its batches."""

from __future__ import annotations

import dataclasses
import io
import os
import sys
from typing import Any

import numpy as np
from msgspec.structs import replace

from prefetchd.producer import Producer
from prefetchd.worker.digests import NotPortable, code_marks, digest_of
from prefetchd_client.pickling.canonical import CanonicalPickler
from prefetchd_client.pickling.settings import collect_settings
from prefetchd_client.pickling.walk import path_to
from prefetchd_client.protocol import layout
from prefetchd_client.protocol.datasets import Payload, Surroundings
from prefetchd_client.protocol.encoding import Decoder, encode
from prefetchd_client.protocol.messages import Reference


def reference_of(producer: Producer, block: layout.Bytes, export: io.FileIO | None) -> Reference:
    """Describe a batch that this worker has just written, and write its dataset to `export`."""
    try:
        digest = digest_of(producer, block)
        numbers = _export(producer, export) if export and digest else []
    except Exception as error:
        return Reference(why=str(error) if isinstance(error, NotPortable) else repr(error))
    return Reference(digest, numbers, code_marks())


def _export(producer: Any, export: io.FileIO) -> list[int]:
    """Write the dataset, and return the rank's numbers for the classes in its batches."""
    with open(export.fileno(), "wb", closefd=False) as file:
        pickler = CanonicalPickler(file)
        if not hasattr(producer, "code"):
            pickler.dump(_without_credentials(producer.description))
            return []
        if producer.most_workers:
            raise NotPortable("its code depends on the id of its worker")
        import torch

        code = producer.code
        code = dataclasses.replace(code, dataset=code.factory, lazy=True) if code.factory else code
        producer.generators.seed(0)  # So that each epoch's file is the same.
        pickler.dump(Surroundings(b"", os.getcwd(), sys.path, sys.argv))
        try:
            pickler.dump(Payload(code, torch.get_default_dtype(), collect_settings(code.roots())))
        except Exception as error:
            path = path_to(pickler.latest, code.roots()) or "a part of it"
            raise NotPortable(f"{path} cannot be pickled ({error})") from None
        known = [*pickler.by_value, np.ndarray, np.dtype, range, torch.Size]  # Indices use these.
        pickler.dump(known)
    numbers = {id(item): number for number, item in enumerate(producer.codec.known)}
    return [numbers.get(id(item), -1) for item in known]


def _without_credentials(description: bytes) -> bytes:
    """Remove the storage settings. A remote worker uses those of its own machine."""
    from prefetchd.data.request import ImageRequest

    request: ImageRequest = Decoder[ImageRequest](ImageRequest)(description)
    return encode(replace(request, variables={}))
