"""`ImageData`: the description of a built-in dataset that a rank holds.

The readers and OpenCV are imported only if the rank itself indexes it.
"""

from __future__ import annotations

import copy
import operator
import random
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from prefetchd.data.ops.op import Op
from prefetchd.data.origin import Location, NamedColumns, describe
from prefetchd.data.recipe import Function, ImageRequest, Keep, Recipe, Selection
from prefetchd.data.storage.access import variables_for
from prefetchd.data.targets.held import HeldKinds
from prefetchd.kernels.pixels import to_floats
from prefetchd_client.batches.batch import Batch
from prefetchd_client.datasets.builtin import BuiltIn, BuiltInDataset, log_notes
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.messages import Spec, Work
from prefetchd_client.protocol.ordering import Asked, Ordering
from prefetchd_client.text import brief

if TYPE_CHECKING:
    from torch import Tensor

    from prefetchd.data.catalog.catalog import Catalog
    from prefetchd.data.pipeline.compose import Composer


class ImageData(BuiltIn):
    """A dataset of image files with objects or labels, which the daemon reads and augments.

    A `PrefetchClient` yields a `Batch` of it. It is also a plain map-style dataset of (image,
    label), (image, target) or (image, label map). No file is read until it is used.

    Args:
        path: An annotation file or a folder: COCO, YOLO, VOC, WebDataset shards, a folder for each
            class, or bare images. A list joins several.
        recipe: A `Recipe`, or a list of ops.
        images: The folder of the images, if it is not found unaided.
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
        columns: A table's columns by role, such as {"image": "id", "label": "breed"}. The other
            roles are "split", and "box", "xyxy", "xywh" or "cxcywh". None says that it has none.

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
        path: Location | Sequence[Location | ImageData],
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
        if not isinstance(recipe, Recipe | Sequence):
            raise TypeError(
                f"recipe must be a Recipe, such as recipes.letterbox(640), not {brief(recipe)}."
            )
        parts = path if isinstance(path, list | tuple) else [path]
        if any(isinstance(part, ImageData) and part._selection != Selection() for part in parts):
            raise ValueError("Join the datasets first, and then call without_empty_images().")
        self._selection, self._mentioned = Selection(), False
        self._recipe = recipe if isinstance(recipe, Recipe) else Recipe(recipe)
        needs = self._recipe.needs
        self._origin = describe(
            path,
            images=images,
            format=format,
            split=split,
            classes=classes,
            masks=masks or "masks" in needs,
            keypoints=keypoints or "keypoints" in needs,
            skip_missing=skip_missing,
            exif=exif,
            label_maps=label_maps or "label_maps" in needs,
            oriented=oriented or "oriented_boxes" in needs,
            max_value=max_value,
            value_range=value_range,
            columns=columns,
        )

    def __repr__(self) -> str:
        return f"ImageData({self._origin.path!r}, {self.recipe!r})"

    def __len__(self) -> int:
        return len(self._composer.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, Any]:
        """Compute one sample in this process, with a seed from `random`."""
        self._mention_notes()
        images, targets = self._batch(Work([operator.index(index)], [random.getrandbits(64)]))
        return images[0], targets[0]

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
        data = copy.copy(self)
        data._selection = Selection(Keep(crowds=crowds, difficult=difficult))
        return data

    @property
    def recipe(self) -> Recipe:
        """The recipe. To change it, make another ImageData and call `set_dataset`."""
        return self._recipe

    @property
    def classes(self) -> list[str]:
        """Class names, by label."""
        return list(self._composer.samples.info.classes)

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

    def _mention_notes(self) -> None:
        """Log what was mended or left out, once. Of a loader's workers, only the first does."""
        if not self._mentioned:
            self._mentioned = True
            data = sys.modules.get("torch.utils.data")
            worker = data and data.get_worker_info()
            if not (worker and worker.id):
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

    def _prefetchd_mixes_any(self) -> bool:
        return any(getattr(op, "partners", None) == "dataset" for op in self.recipe.ops)

    def _local_ordering(self) -> Ordering:
        if self.recipe.keep.empty_images or len(self) != len(self._composer.samples):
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
