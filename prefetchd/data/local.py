"""Computes a batch of built-in data in the calling process, with no daemon."""

from __future__ import annotations

from prefetchd.data.pipeline.compose import Composer
from prefetchd.images.image_file import BadImage
from prefetchd.kernels.pixels import to_floats
from prefetchd_client.batches.assembly import Packed
from prefetchd_client.batches.batch import Batch
from prefetchd_client.protocol import layout
from prefetchd_client.protocol.messages import Work


class _LocalSink(layout.HeapBlock):
    file: str | None = None

    def note(self, slot: int | None, file: str | None = None) -> None:
        self.file = file


def compose_here(composer: Composer, work: Work) -> Batch:
    sink = _LocalSink()
    try:
        composer.compose(work, sink)
    except (BadImage, OSError) as error:
        if sink.file is None:
            raise
        raise BadImage(f"Cannot load {sink.file}: {error}") from error
    form = composer.recipe.output, composer.samples.kinds
    return Packed.read(*layout.read(sink.block), *form, to_floats).assemble()
