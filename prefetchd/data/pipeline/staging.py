"""Runs a recipe's ops for the samples of one batch, which gives their scenes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from prefetchd.data.catalog.part import IndexedImage
from prefetchd.data.ops.op import Draw, Op, Partners
from prefetchd.data.pipeline.samples import Samples
from prefetchd.data.recipe import Recipe
from prefetchd.data.render.photo import Photo
from prefetchd.data.render.renderer import Renderer
from prefetchd.data.scene import Scene, Shot, Targets
from prefetchd.images.image_file import Pixels, Read
from prefetchd.producer import Sink
from prefetchd_client.protocol.seeds import hash_of

_TRIES = 16  # For a partner with objects.


@dataclass
class Stage:
    """One batch's images, from which the ops make a scene for each sample."""

    samples: Samples
    recipe: Recipe
    read: Read
    indices: Sequence[int]
    step: tuple[int, int]
    sink: Sink
    partners: Sequence[int] | None = None  # If given, the only indices that ops may mix in.
    entries: list[IndexedImage] = field(init=False, default_factory=list)
    photos: list[Photo] = field(init=False, default_factory=list)
    originals: list[Scene] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        if self.partners is None and self.samples.in_row_groups:
            self.partners = self.indices  # Any other image would cost a read of its row group.
        if self.partners is not None:
            self.partners = self.samples.visited_among(self.partners) or self.indices
        self.entries = [self.look_up(slot, index) for slot, index in enumerate(self.indices)]
        self.originals = [self.open(slot, entry) for slot, entry in enumerate(self.entries)]

    def scenes(self, slot: int, seed: int) -> list[Scene]:
        """Return a scene for each of the sample's views. They share the ops before `Views`."""
        self.sink.note(slot)
        draw, chains = _SampleDraw(self, slot, seed), self.recipe.chains
        fork = self.recipe.views_at or 0
        shared = draw.run(self.originals[slot], chains[0][:fork])
        return [draw.run(shared, chain, fork) for chain in chains]

    def targets(self, scenes: Sequence[Scene]) -> list[Targets]:
        keep = self.recipe.keep
        return self.samples.kinds.move_all(scenes, keep.min_side, keep.min_visible)

    def look_up(self, slot: int, index: int) -> IndexedImage:
        """Return an index's image, and tell the storage to expect it, so that waits overlap."""
        self.sink.note(slot)
        (entry := self.samples[index]).expect()
        return entry

    def open(self, slot: int, entry: IndexedImage) -> Scene:
        """Return a scene of one whole image. A failure counts against the sample in `slot`."""

        def blame(note: Callable[[int, str], None] = self.sink.note) -> None:
            note(slot, entry.file)

        self.photos.append(photo := Photo(entry.open, self.read, blame))
        size = entry.size if entry.size and min(entry.size) > 0 else photo.image.size
        return Scene.of(Shot(photo, size, entry.targets), *size)


class _SampleDraw(Draw):
    def __new__(cls, *_: object) -> _SampleDraw:
        return super().__new__(cls)  # Before Python 3.11, it would take them for the seed.

    def __init__(self, stage: Stage, slot: int, seed: int) -> None:
        super().__init__(seed)
        self._stage, self._slot = stage, slot
        self.kinds, self.may_mirror = stage.samples.kinds, stage.samples.may_mirror
        self._done: Sequence[Op] = ()  # The ops before the one that is running.

    def run(self, scene: Scene, ops: Sequence[Op], start: int = 0) -> Scene:
        for at, op in enumerate(ops[start:], start):
            chance = getattr(op, "p", 1)
            if chance == 1 or self.random() < chance:
                self._done = ops[:at]
                scene = op.apply(scene, self)
        self._done = ops
        return scene

    def shared(self, every: int) -> int:
        key, number = self._stage.step
        return hash_of("shared", key, number // every)

    def partner(self, among: Partners) -> Scene:
        return self.run(self._original(among, self._pick(among)), self._done)

    def plain_partner(self, among: Partners) -> Scene:
        stage = self._stage
        for _ in range(_TRIES):
            picked = self._pick(among)
            targets = stage.samples[stage.indices[picked] if among == "batch" else picked].targets
            if "boxes" not in targets or len(targets["boxes"]):
                break
        return self._original(among, picked)

    def targets(self, scene: Scene) -> Targets:
        return self._stage.targets([scene])[0]

    def flatten(self, scene: Scene) -> tuple[Pixels, Targets]:
        stage = self._stage
        pixels = np.empty((scene.height, scene.width, 3), np.uint8)
        output = stage.recipe.output
        cubic = output.resample == "bicubic"
        Renderer(output.fill, bgr=False, early=True, cubic=cubic).plan(scene)(pixels)
        stage.sink.note(self._slot)
        return pixels, self.kinds.move(scene)

    def _pick(self, among: Partners) -> int:
        """Draw a partner: another slot of the batch, or an index of the dataset."""
        indices = self._stage.indices
        if among == "batch":
            return (self._slot + 1 + self.up_to(len(indices) - 2)) % len(indices)
        if (offered := self._stage.partners) is not None:
            return offered[(indices[self._slot] + self.up_to(len(offered) - 1)) % len(offered)]
        return self._stage.samples.partner_of(indices[self._slot], self.up_to)

    def _original(self, among: Partners, picked: int) -> Scene:
        stage = self._stage
        if among == "batch":
            return stage.originals[picked]
        return stage.open(self._slot, stage.look_up(self._slot, picked))
