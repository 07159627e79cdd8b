"""`ImageData`: the description of a built-in dataset that a rank holds.

The readers and OpenCV are imported only if the rank itself indexes it.
"""

from __future__ import annotations

import contextvars
import copy
import operator
import random
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from prefetchd.data import splitting
from prefetchd.data.ops.op import Op
from prefetchd.data.origin import (
    Location,
    NamedColumns,
    Origin,
    describe,
    each_part,
    with_extra,
    with_needs,
)
from prefetchd.data.recipe import Function, Keep, Recipe
from prefetchd.data.request import ImageRequest, Selection
from prefetchd.data.storage.access import variables_for
from prefetchd.data.targets.held import HeldKinds
from prefetchd.kernels.pixels import to_floats
from prefetchd_client.batches.batch import Batch
from prefetchd_client.datasets.builtin import BuiltIn, BuiltInDataset, log_notes
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.inspecting import beneath_subsets
from prefetchd_client.protocol.messages import Spec, Work
from prefetchd_client.protocol.ordering import Asked, Ordering
from prefetchd_client.text import brief

if TYPE_CHECKING:
    from PIL.Image import Image

    from prefetchd.data.catalog.catalog import Catalog
    from prefetchd.data.pipeline.compose import Composer
    from prefetchd.data.pipeline.facts import Facts

_OFFERED = 64  # How many of a Subset's images one sample picks its partners from.
# While a DataLoader fetches a batch, its indices.
_partners = contextvars.ContextVar[list[int] | None]("partners", default=None)


class ImageData(BuiltIn):
    """A dataset of image files with objects or labels, which the daemon reads and augments.

    A `PrefetchClient` yields a `Batch` of it. It is also a plain map-style dataset of (image,
    label), (image, target) or (image, label map), with a dict of the image's extras as a third item
    if it has any. No file is read until it is used. `a + b` joins two that have one recipe.

    Args:
        path: An annotation file or a folder: COCO, YOLO, VOC, WebDataset shards, Parquet, a
            folder for each class, or bare images. Or a table: of pandas, polars, Arrow or Hugging
            Face, or a list of dicts, which is copied to the cache folder. A list joins several.
        recipe: A `Recipe`, or a list of ops.
        images: The folder of the images, if it is not found unaided. For a table from Python,
            the current folder by default.
        format: One of those in docs/formats.md, such as "coco" or "yolo", if that is unclear.
        split: Which split, such as "train", where there are several.
        classes: The class names by label, such as those of the training set.
        masks: Whether each object comes with its mask.
        keypoints: Whether each object comes with its keypoints.
        skip_missing: Whether listed images that are not on disk are left out, and not an error.
        exif: Whether EXIF rotation is applied where the annotated size cannot tell.
        label_maps: The folder of the label maps, if they are not found unaided. True asks for
            them, and has them drawn from the objects' polygons where there are no such files.
        oriented: Whether each object comes with its oriented box.
        max_value: What is white in a 16-bit image, if that is not 65535.
        value_range: What is black and what is white in a 16-bit image.
        columns: A table's columns by role, such as {"image": "id", "label": "breed"}. Labels may
            also be "multi_label", "values" or "one_hot". The other roles are "split", "extra",
            "image_extra", and "box", "xyxy", "xywh" or "cxcywh". None says that it has none.

    Raises:
        TypeError: For an argument of the wrong type.
        DataError: On first use, if the dataset cannot be read, or lacks what the recipe needs.

    Example:
        >>> data = ImageData(path, recipes.letterbox(640))
        >>> image, target = data[0]
    """

    _selection: Selection

    def __init__(
        self,
        path: Any,
        recipe: Recipe | Sequence[Op | Function],
        *,
        images: Location | None = None,
        format: str | None = None,
        split: str | None = None,
        classes: Iterable[str] | Mapping[int, str] | None = None,
        masks: bool = False,
        keypoints: bool = False,
        skip_missing: bool = False,
        exif: bool = True,
        label_maps: Location | bool | None = None,
        oriented: bool = False,
        max_value: int | None = None,
        value_range: tuple[int, int] | None = None,
        columns: NamedColumns | None = None,
    ) -> None:
        self._recipe, self._selection, self._mentioned = _as_recipe(recipe), Selection(), False
        parts = list(path) if isinstance(path, list | tuple) else []
        # As the user gave it, without the targets that only this recipe needs.
        self._given = describe(
            [part._for_joining() if isinstance(part, ImageData) else part for part in parts]
            or path,
            images=images,
            format=format,
            split=split,
            classes=classes,
            masks=masks,
            keypoints=keypoints,
            skip_missing=skip_missing,
            exif=exif,
            label_maps=label_maps,
            oriented=oriented,
            max_value=max_value,
            value_range=value_range,
            columns=columns,
        )
        self._origin = with_needs(self._given, self._recipe.needs)
        if any(isinstance(part, ImageData) and part._selection != Selection() for part in parts):
            self._keep_selections(parts)

    def __repr__(self) -> str:
        return f"ImageData({self._origin.path!r}, {self.recipe!r})"

    def __len__(self) -> int:
        return len(self._composer.samples)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """Compute one sample in this process, with a seed from `random`."""
        self._mention_notes()
        seeds, partners = [random.getrandbits(64)], _partners.get()
        if partners is None and self._mixes():
            partners = _within_calling_subset(self)
        batch = self._batch(Work([operator.index(index)], seeds, partners=partners))
        images, targets = batch
        image = [view[0] for view in images] if isinstance(images, list) else images[0]
        extra = {name: values[0] for name, values in batch.extra.items()}
        return (image, targets[0], extra) if extra else (image, targets[0])

    @property
    def __getitems__(self) -> Callable[[Sequence[int]], list[Any]] | None:
        """A DataLoader's sampler or Subset may set images aside, so mixing stays in its batch."""
        return self._fetch_batch if self._mixes() else None

    def __add__(self, other: ImageData) -> ImageData:
        if not isinstance(other, ImageData):
            return NotImplemented
        if self.recipe != other.recipe:
            raise ValueError("These have different recipes. Join a + b.with_recipe(a.recipe).")
        if not (self._is_plain() and other._is_plain()):
            raise TypeError("A subclass makes its own samples. Join it with torch's ConcatDataset.")
        return ImageData([self, other], self.recipe)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_composer"}

    def without_empty_images(self, *, crowds: bool = False, difficult: bool = False) -> ImageData:
        """Return this data without the images that have no object, numbered again from 0.

        The recipe has no say in it, so an index names the same image under every recipe.

        Args:
            crowds: Whether a crowd counts as an object.
            difficult: Whether one of VOC's difficult objects does.

        Returns:
            Another `ImageData`, with the same recipe.

        Example:
            >>> data = ImageData(path, recipes.faster_rcnn()).without_empty_images()
        """
        keep = Keep(crowds=crowds, difficult=difficult)
        if self._selection.with_objects:
            return self.select(range(len(self))).without_empty_images(
                crowds=crowds, difficult=difficult
            )
        return self._changed(selection=replace(self._selection, with_objects=keep))

    def with_recipe(self, recipe: Recipe | Sequence[Op | Function]) -> ImageData:
        """Return the same images, with the same indices, under another recipe.

        Args:
            recipe: A `Recipe`, or a list of ops.

        Example:
            >>> plain = ImageData(path, recipes.yolox(640)).with_recipe(recipes.letterbox(640))
        """
        return self._changed(recipe=_as_recipe(recipe))

    def select(
        self, indices: Any = None, *, classes: Iterable[str] | Mapping[str, str] | None = None
    ) -> ImageData:
        """Return some of the images or classes, numbered again from 0. No op mixes in the rest.

        Args:
            indices: The images to take, in that order: indices, a slice, or a flag for each image.
            classes: The names to keep, or a dict from old names to new, which may merge classes.
                Objects of other classes are dropped, and so are images whose one class is another.

        Raises:
            IndexError: For an index that the data does not have.
            ValueError: For a class that it does not have, or if no image is left.

        Example:
            >>> first = ImageData(path, recipe).select(range(3))
        """
        facts = self._facts
        positions, given = facts.positions(indices), self._pinned()
        if classes is not None:
            given, positions = facts.with_classes(given, positions, classes)
        if not len(positions):
            raise ValueError("This selection leaves no image.")
        return self._changed(given, Selection.of(positions))

    def random_split(
        self,
        share: float | Sequence[float],
        *,
        stratify: Any = False,
        groups: Any = None,
        seed: int = 0,
    ) -> tuple[ImageData, ...]:
        """Split the images at random, without decoding any. Every rank gets the same split.

        Args:
            share: The second part's, for (train, validation). Or each part's, adding up to 1.
            stratify: True keeps each class's share in every part, and for numbers each tenth's.
                It may also name a column, or give a value for each image.
            groups: A column's name, or a value for each image. Images with one value stay in one
                part, as the rows of one image always do.
            seed: Decides the split.

        Returns:
            An `ImageData` for each part, in the data's order.

        Raises:
            ValueError: If a part would be empty, or an argument does not fit the data.

        Example:
            >>> train, val = ImageData(path, recipe).random_split(0.2, stratify=True)
        """
        shares = splitting.shares_of(share)
        parts = self._deal(shares, stratify, groups, seed)
        return tuple(self.select(parts == number) for number in range(len(shares)))

    def k_fold(
        self, folds: int, *, stratify: Any = False, groups: Any = None, seed: int = 0
    ) -> list[tuple[ImageData, ImageData]]:
        """Return a (train, validation) pair for each fold. Each image is validated in just one.

        Args:
            folds: How many, from 2.
            stratify: As for `random_split`.
            groups: As for `random_split`.
            seed: As for `random_split`.

        Raises:
            ValueError: As `random_split` does.

        Example:
            >>> for train, val in ImageData(path, recipe).k_fold(2):
            ...     pass
        """
        if not 2 <= operator.index(folds) <= len(self):
            raise ValueError(f"folds must be from 2 to the {len(self)} images, not {brief(folds)}.")
        parts = self._deal([1 / folds] * folds, stratify, groups, seed)
        return [(self.select(parts != fold), self.select(parts == fold)) for fold in range(folds)]

    def preview(self, count: int = 12, *, cell: int = 320, seed: int = 0) -> Image:
        """Draw some samples as the recipe leaves them, with their targets and views.

        Args:
            count: How many samples, up to 256.
            cell: Each one's side in pixels, from 32 to 1024.
            seed: Picks the samples and their augmentation.

        Returns:
            A Pillow image, which a notebook shows and `save` writes.

        Example:
            >>> sheet = ImageData(path, recipes.yolox(320)).preview(4)
        """
        from prefetchd.data.preview import draw_preview

        return draw_preview(self._composer, count, cell, seed)

    @property
    def recipe(self) -> Recipe:
        """The recipe. `with_recipe` gives the data under another."""
        return self._recipe

    @property
    def classes(self) -> list[str]:
        """Class names, by label."""
        return list(self._composer.samples.info.classes)

    @property
    def labels(self) -> Any:
        """Each image's labels as a batch has them, in one array. For objects, a list of arrays."""
        return self._facts.labels()

    @property
    def image_ids(self) -> list[int | str]:
        """Each image's id, as `Batch.image_ids` has it."""
        return self._facts.image_ids()

    @property
    def extra(self) -> dict[str, NDArray[Any]]:
        """The images' extras, as an array for each name."""
        return self._facts.extras()

    @property
    def _facts(self) -> Facts:
        from prefetchd.data.pipeline.facts import Facts

        self._mention_notes()
        return Facts(self._composer.samples)

    @property
    def _catalog(self) -> Catalog:
        return self._composer.samples.catalog

    @cached_property
    def _composer(self) -> Composer:
        from prefetchd.data.pipeline.compose import Composer
        from prefetchd.data.pipeline.samples import Samples
        from prefetchd.images.image_file import read_whole
        from prefetchd_client.session.progress import LoadingBar

        with LoadingBar() as bar:
            samples = Samples(self._origin, self.recipe, bar.update, self._selection)
        return Composer(samples, self.recipe, read_whole)

    def _changed(
        self,
        given: Origin | None = None,
        selection: Selection | None = None,
        recipe: Recipe | None = None,
    ) -> ImageData:
        data = copy.copy(self)
        data._given, data._recipe = given or self._given, recipe or self._recipe
        data._selection = selection or self._selection
        data._origin = with_needs(data._given, data._recipe.needs)
        return data

    def _pinned(self) -> Origin:
        """Return the origin with each part's digest, so that positions never name other images."""
        digests = [part.summary.info.samples for part in self._catalog.parts]
        parts = zip(self._given.parts or [self._given], digests, strict=True)
        pinned = tuple(replace(part, samples=digest) for part, digest in parts)
        return replace(self._given, parts=pinned) if self._given.parts else pinned[0]

    def _for_joining(self) -> Origin:
        """A join takes only the parts of a joined dataset, so they must hold its classes."""
        given = self._given if self._selection == Selection() else self._pinned()
        if given.parts and given.classes:
            return self._facts.with_classes(given, np.arange(0), None)[0]
        return given

    def _keep_selections(self, parts: Sequence[object]) -> None:
        """For a join: take of each part only the images that it has selected."""
        starts, first, positions = self._catalog.starts, 0, []
        for part in parts:
            count = len(part._given.parts) or 1 if isinstance(part, ImageData) else 1
            whole = np.arange(starts[first + count] - starts[first])
            taken = part._facts.positions() if isinstance(part, ImageData) else whole
            positions.append(starts[first] + taken)
            first += count
        self._selection, self._given = Selection.of(np.concatenate(positions)), self._pinned()
        self._origin = with_needs(self._given, self._recipe.needs)
        del self._composer

    def _deal(self, shares: list[float], stratify: Any, groups: Any, seed: int) -> NDArray[np.intp]:
        """Return the part that each image goes to."""
        facts = self._facts
        strata = facts.strata() if stratify is True else np.zeros(len(self), np.intp)
        if not (isinstance(stratify, bool) or stratify is None):
            strata = splitting.strata_of(self._column(stratify, "stratify"))
        values = [facts.files(), *([] if groups is None else [self._column(groups, "groups")])]
        return splitting.deal(shares, strata, splitting.groups_of(values), seed)

    def _column(self, given: Any, keyword: str) -> NDArray[Any]:
        """Return a value for each image: those that are given, or those of a table's column."""
        if isinstance(name := given, str):
            if any(format not in ("table", "parquet", "coco") for format in self._catalog.formats):
                raise ValueError(
                    f"This data has no columns. Give {keyword}= a value for each image."
                )
            if name not in (extras := self.extra):
                extras = self._changed(each_part(self._pinned(), partial(with_extra, name))).extra
            given = extras[name]
        return splitting.checked_values(given, len(self), keyword)

    def _fetch_batch(self, indices: Sequence[int]) -> list[Any]:
        plain = type(self).__len__ is ImageData.__len__  # Else the indices are a subclass's own.
        token = _partners.set(list(map(int, indices)) if plain else None)
        try:
            return [self[index] for index in indices]
        finally:
            _partners.reset(token)

    def _mention_notes(self) -> None:
        """Log what was mended or left out, once. Of a loader's workers, only the first does."""
        if not self._mentioned:
            self._mentioned = True
            data = sys.modules.get("torch.utils.data")
            worker = data and data.get_worker_info()
            # A plain read of the id would be reported as making samples depend on the worker.
            if not (worker and object.__getattribute__(worker, "id")):
                log_notes(self._origin.path, self._composer.samples.info)

    def _batch(self, work: Work) -> Batch:
        from prefetchd.data.local import compose_here

        return compose_here(self._composer, work)

    def _prefetchd_identity(self) -> str:
        return self._composer.samples.info.identity

    def _is_plain(self) -> bool:
        names = "__getitem__", "__getitems__", "__len__"
        return all(getattr(type(self), n, None) is getattr(ImageData, n, None) for n in names)

    def _has_functions(self) -> bool:
        return bool(self.recipe.functions)

    def _mixes(self) -> bool:
        """An op of the user's own may ask for partners without a field that says so."""
        reaches = (getattr(op, "partners", "dataset") for op in self.recipe.steps if op.mixes > 1)
        return "dataset" in reaches

    def _local_ordering(self) -> Ordering:
        self._mention_notes()  # The first of a pool's workers may never get a batch.
        if len(self) != len(self._composer.samples):
            return Ordering()  # A subclass of another length numbers its samples in its own way.
        return self._composer.samples.ordering(Asked())

    def _describe(self, asked: Asked, subset: bytes | None = None) -> BuiltInDataset:
        code = runtime = None
        if functions := self.recipe.functions:
            from prefetchd_client.datasets.functions import pack_functions

            code, runtime = pack_functions(functions)
        parts = self._origin.parts or [self._origin]
        variables = variables_for(
            name for part in parts for name in (part.path, part.images, str(part.label_maps))
        )
        selection = replace(self._selection, subset=subset)
        request = ImageRequest(
            self._origin, self.recipe.encode(), asked, code, selection, variables
        )
        spec = Spec("images", self._origin.path, encode(request), runtime)
        return BuiltInDataset(spec, self.recipe.output, HeldKinds, to_floats)


def _within_calling_subset(data: ImageData) -> list[int] | None:
    """If a Subset is asking for a sample, return some of its indices at random, to mix with.

    Inside a ConcatDataset or a user's wrapper, only the stack shows that images were set aside.
    """
    subset = getattr(sys.modules.get("torch.utils.data"), "Subset", None)
    methods = {getattr(method, "__code__", None) for method in vars(subset or object).values()}
    frames = [frame for frame, _ in traceback.walk_stack(None) if frame.f_code in methods]
    if not frames:
        return None
    beneath, layers = beneath_subsets(frames[-1].f_locals["self"])
    if beneath is not data or type(data).__len__ is not ImageData.__len__:
        raise ValueError(
            "This recipe mixes images, and cannot tell which a Subset has set aside. Split the "
            "ImageData itself, with data.random_split or data.select, and wrap its parts."
        )
    picks = random.choices(range(len(layers[0])), k=_OFFERED)
    for layer in layers:
        picks = [int(layer[pick]) for pick in picks]
    return picks


def _as_recipe(recipe: Recipe | Sequence[Op | Function]) -> Recipe:
    if not isinstance(recipe, Recipe | Sequence):
        raise TypeError(
            f"recipe must be a Recipe, such as recipes.letterbox(640), not {brief(recipe)}."
        )
    return recipe if isinstance(recipe, Recipe) else Recipe(recipe)
