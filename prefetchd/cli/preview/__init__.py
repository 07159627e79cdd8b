"""`prefetchd preview`: a contact sheet of samples as a recipe leaves them."""

from __future__ import annotations

import random
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prefetchd.cli import _options as shared
from prefetchd_client.wire.errors import DataError
from prefetchd_client.wire.messages import Work
from prefetchd_client.wire.text import printable

if TYPE_CHECKING:
    from prefetchd.cli.preview.sheet import Cell
    from prefetchd.data.image_data import ImageData

RECIPES = (
    *("letterbox", "yolox", "efficientdet", "faster_rcnn", "mask_rcnn"),
    *("classify_train", "classify_eval"),
)


def preview(
    context: typer.Context,
    path: Annotated[
        str | None, typer.Argument(help="A dataset. Without one, the demo's images are drawn.")
    ] = None,
    output: Annotated[Path, typer.Option("-o", "--output", help="The picture.")] = Path(
        "sheet.png"
    ),
    recipe: Annotated[
        str | None,
        typer.Option(help=f"{', '.join(RECIPES)}. Default: yolox, or classify_train for classes."),
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=256, help="Samples.")] = 12,
    cell: Annotated[int, typer.Option(min=32, max=1024, help="Each one's side in pixels.")] = 400,
    seed: Annotated[int, typer.Option(help="Picks the samples and their augmentation.")] = 0,
    images: shared.Images = None,
    format: shared.Format = None,
    split: shared.Split = None,
    skip_missing: shared.SkipMissing = False,
    exif: shared.Exif = True,
) -> None:
    """Draw augmented samples with their boxes, class names, masks and keypoints."""
    from prefetchd.cli.demo.shapes import draw_dataset
    from prefetchd.cli.preview.sheet import draw_sheet

    if recipe not in (None, *RECIPES):
        raise typer.BadParameter(f"It must be one of {', '.join(RECIPES)}.", param_hint="--recipe")
    with tempfile.TemporaryDirectory(prefix="prefetchd-preview-") as scratch:
        data = _open(path or draw_dataset(Path(scratch)), recipe, shared.dataset_options(context))
        for note in data._composer.samples.info.notes:
            typer.echo(printable(note), err=True)
        rng = random.Random(seed)
        indices = rng.sample(range(len(data)), min(count, len(data)))
        cells = [_cell(data, index, rng.getrandbits(64), cell) for index in indices]
    try:
        draw_sheet(cells, cell).save(output)
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot write {output}: {getattr(error, 'strerror', 0) or error}."
        ) from None
    typer.echo(printable(f"Wrote {len(cells)} samples to {output}"))


def _open(path: str | Path, name: str | None, options: dict[str, Any]) -> ImageData:
    """With masks and keypoints if it has them."""
    from prefetchd.data import recipes
    from prefetchd.data.image_data import ImageData

    plain = ImageData(path, [], **options)._catalog
    for extra in ("masks", "keypoints") if plain.has_boxes else ():
        asked: dict[str, Any] = options | {extra: True}
        try:
            more = ImageData(path, [], **asked)._catalog
        except DataError:
            continue
        # A folder may keep its keypoints in another file, of other images and classes.
        options = options | {extra: more.info.samples == plain.info.samples}
    make = getattr(recipes, name or ("yolox" if plain.has_boxes else "classify_train"))
    return ImageData(path, make(channels="rgb", dtype="uint8", arrays="numpy"), **options)


def _cell(data: ImageData, index: int, seed: int, side: int) -> Cell:
    from prefetchd.cli.preview.sheet import Cell
    from prefetchd.data.targets.canvas import Canvas

    batch: Any = data._batch(Work([index], [seed]))
    label = -1
    if batch.labels is not None and batch.labels.size:
        label = int(batch.labels[0] if batch.labels.ndim == 1 else batch.labels[0].argmax())
    caption = str(batch.image_ids[0]) if label < 0 else data.classes[label]
    canvas = Canvas(batch.images[0].transpose(1, 2, 0), side, data.classes)
    target = (batch.targets or [{}])[0] | {name: own[0] for name, own in batch._more.items()}
    for kind in data._catalog.kinds.all:
        kind.draw(target, canvas)
    return Cell(canvas.picture(), caption)
