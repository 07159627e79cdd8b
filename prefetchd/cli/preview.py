"""`prefetchd preview`: a contact sheet of samples as a recipe leaves them."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prefetchd.cli import _options as shared
from prefetchd_client.errors import DataError
from prefetchd_client.text import printable

if TYPE_CHECKING:
    from prefetchd.data.image_data import ImageData

RECIPES = (
    *("letterbox", "yolox", "efficientdet", "faster_rcnn", "mask_rcnn"),
    *("ultralytics", "detr", "rtdetr", "semantic", "classify_train", "classify_eval", "deit"),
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
        typer.Option(help=f"{', '.join(RECIPES)}. By default, one that suits the data."),
    ] = None,
    copy_paste: Annotated[
        float, typer.Option(min=0, max=1, help="For mask_rcnn and ultralytics.")
    ] = 0,
    count: Annotated[int, typer.Option(min=1, max=256, help="Samples.")] = 12,
    cell: Annotated[int, typer.Option(min=32, max=1024, help="Each one's side in pixels.")] = 400,
    seed: Annotated[int, typer.Option(help="Picks the samples and their augmentation.")] = 0,
    images: shared.Images = None,
    format: shared.Format = None,
    split: shared.Split = None,
    skip_missing: shared.SkipMissing = False,
    value_range: shared.ValueRange = None,
    columns: shared.Columns = None,
    exif: shared.Exif = True,
    label_maps: shared.LabelMaps = None,
    oriented: Annotated[bool, typer.Option("--oriented", help="Draw oriented boxes.")] = False,
) -> None:
    """Draw augmented samples with their boxes, class names, masks, keypoints and label maps."""
    from prefetchd.cli.demo.shapes import draw_dataset

    if recipe not in (None, *RECIPES):
        raise typer.BadParameter(f"It must be one of {', '.join(RECIPES)}.", param_hint="--recipe")
    if copy_paste and recipe not in ("mask_rcnn", "ultralytics"):
        raise typer.BadParameter("It is for mask_rcnn and ultralytics.", param_hint="--copy-paste")
    options = shared.dataset_options(context)
    more = {"copy_paste": copy_paste} if copy_paste else {}
    with tempfile.TemporaryDirectory(prefix="prefetchd-preview-") as scratch:
        data = _open(path or draw_dataset(Path(scratch)), recipe, more, options)
        for note in data._composer.samples.info.notes:
            typer.echo(printable(note), err=True)
        count = min(count, len(data))
        sheet = data.preview(count, cell=cell, seed=seed)
    try:
        sheet.save(output)
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot write {output}: {getattr(error, 'strerror', 0) or error}. Name another "
            "picture with -o, such as sheet.png."
        ) from None
    typer.echo(printable(f"Wrote {count} samples to {output}"))


def _open(
    path: str | Path, name: str | None, keywords: dict[str, Any], options: dict[str, Any]
) -> ImageData:
    """Open the data under the named recipe, with masks and keypoints if it has them."""
    from prefetchd.data import recipes
    from prefetchd.data.image_data import ImageData
    from prefetchd.data.recipe import Recipe

    plain = ImageData(path, [], **options)._catalog
    mapped = name == "semantic" or options["label_maps"] or "label_maps" in plain.info.kinds
    for extra in ("masks", "keypoints") if plain.has_boxes and not mapped else ():
        asked: dict[str, Any] = options | {extra: True}
        try:
            more = ImageData(path, [], **asked)._catalog
        except DataError:
            continue
        # A folder may keep its keypoints in another file, of other images and classes.
        options = options | {extra: more.info.samples == plain.info.samples}
    if name is None and plain.has_boxes and not mapped:
        name = "yolox"
    make = getattr(recipes, name or ("semantic" if mapped else "classify_train"))
    recipe = make(channels="rgb", dtype="uint8", arrays="numpy", **keywords)
    # Without its `needs`, since to look is not to train.
    return ImageData(path, Recipe(recipe.ops, recipe.output, recipe.keep), **options)
