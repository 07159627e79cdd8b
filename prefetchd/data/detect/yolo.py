"""YOLO's layouts: splits that data.yaml declares, that are folders, or that are lists of images."""

import contextlib
import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from prefetchd.data.detect import pairs
from prefetchd.data.detect.finder import Finder
from prefetchd.data.detect.pairs import IMAGE_FOLDERS, Pair
from prefetchd.data.detect.per_image import files_below, some_files
from prefetchd.data.detect.splits import choose_split, is_split_name, split_in
from prefetchd.data.detect.tree import (
    Folder,
    Search,
    folded,
    images_below,
    names_file,
    stem,
    with_heads,
)
from prefetchd.data.formats import text, yolo, yolo_config
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath, ahead, common_folder
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_ROLES = ("labels", "label", "annotations")
_DECLARES_CLASSES = re.compile(r"""(?im)(^|[{,]) *["']?(names|nc)["']? *:""")
_EXPECTED = (".txt", ".names", ".labels", ".cache", ".npy", ".yaml")

Split = tuple[Pair | DataPath, ...]
"""Folders, single images, and text files that list images."""


def find(search: Search) -> DataPlan | None:
    origin, top, file = search.origin, search.folder, search.file or ""
    is_list, is_config = file.lower().endswith(".txt"), file.lower().endswith(yolo_config.SUFFIXES)
    if file and not (
        is_config or (is_list and (search.insists or _lists_only_images(top.head(file))))
    ):
        return None
    above = list(_upwards(top))
    config = top.path / file if is_config else next(filter(None, map(_config_in, above)), None)
    lists: dict[str, Split] = {
        stem(n): (top.path / n,) for n in top.files(".txt") if is_split_name(stem(n))
    }
    deep = bool(config or search.insists or lists or names_file(top))
    found = {} if is_list else pairs.find_pairs(search, _ROLES, partial(_holds, deep=deep), True)
    splits: dict[str, Split] = {stem(file): (top.path / file,)} if is_list else {}
    splits |= {
        name: (Pair(images.path, (labels or images).path),)
        for name, (images, labels) in found.items()
    }
    names, notes = [config] if config else [], []
    if config and config.parent == top.path and not is_list:
        settings = yolo_config.read_config(config)
        splits = splits if search.images else _with_declared(splits, settings, config, top)
        written = [settings.path or settings.train]
        if (
            isinstance(written[0], str)
            and (settings.path or written[0][:1] == "/")
            and not _literal(written[0], config)
        ):
            notes.append(f"{brief(written[0])} does not exist, so {{}} was read")
        if isinstance(settings.names, str):
            names.append(_locate(settings.names, settings, config) or top.path / settings.names)
    places = list(itertools.chain(*splits.values()))
    laid_out = [
        p
        for p in places
        if not isinstance(p, Pair) or p.images != p.labels or p.images.name.lower() in IMAGE_FOLDERS
    ]
    if not (
        file
        or any(labels and images.holds_images() for images, labels in found.values())
        or ((config or search.insists) and laid_out)
    ):
        return None
    splits = lists if origin.split is not None and list(splits) == [""] and lists else splits
    chosen = choose_split(origin, splits)
    others = [split for split in splits.values() if split != chosen and origin.classes is None]
    for split in (chosen, *others):
        near = [Folder(place.labels) for place in split if isinstance(place, Pair)]
        names += names_file(
            *(f for labels in near for f in itertools.islice(_upwards(labels), 2)), *above
        )
    first = chosen[0].images if isinstance(chosen[0], Pair) else chosen[0]
    return DataPlan(
        search.images.path
        if search.images and first is chosen[0]
        else config.parent
        if config
        else top.path,
        chosen,
        tuple(place for split in splits.values() if split != chosen for place in split),
        names=tuple(dict.fromkeys(names)),
        notes=tuple(
            (Kind.MOVED_FOLDER, names[0], note.replace("{}", str(first))) for note in notes
        ),
    )


def _holds(images: Folder, labels: Folder, deep: bool = False) -> bool:
    """An empty file counts if it lies apart, or is named after an image."""
    return any(
        yolo.recognises(name, head)
        or (not head.strip() and (labels is not images or stem(name) in map(stem, folder.images)))
        for folder, name, head in with_heads(
            some_files(labels, ".txt", deep or labels is not images)
        )
    )


def _lists_only_images(head: str) -> bool:
    lines = [line.strip('"') for _, line in text.lines_of(head)[:20] if line[0] != "#"]
    return not lines or any(
        text.is_image(line) and not re.match(r"\S*[,;\t]|\d+ [^/]*$", line) for line in lines
    )


def _upwards(folder: Folder) -> Iterator[Folder]:
    """Yield a folder, and those above it as far as the dataset's top."""
    yield folder
    for _ in range(2):
        if not (split_in(folder.name) or folder.name.lower() in IMAGE_FOLDERS + _ROLES):
            return
        yield (folder := folder.parent)


def _config_in(folder: Folder) -> DataPath | None:
    files = folder.files(*yolo_config.SUFFIXES)
    found = [name for name in files if stem(name).lower() == "data"]
    if len(found := found or [n for n in files if _DECLARES_CLASSES.search(folder.head(n))]) > 1:
        raise DataError(
            f"{folder.path} has several dataset files: {brief(found)}. Give the path of one."
        )
    return folder.path / found[0] if found else None


def _pair(images: Folder) -> Pair:
    return Pair(images.path, (pairs.labels_of(images, _ROLES, _holds, True) or images).path)


def _with_declared(
    on_disk: dict[str, Split], config: yolo_config.YoloConfig, file: DataPath, top: Folder
) -> dict[str, Split]:
    """A split that is there in part keeps its absent places, so that reading it fails."""
    declared: dict[str, Split] = {}
    for name in ("train", "val", "valid", "validation", "test"):
        written = list(
            filter(None, [given] if isinstance(given := getattr(config, name), str) else given)
        )
        if any(found := [_locate(place, config, file) for place in written]):
            folders = [
                Folder(path or file.parent / place)
                for path, place in zip(found, written, strict=True)
            ]
            declared[name] = tuple(
                f.path if f.path.probe() == "file" else _pair(f.child(*IMAGE_FOLDERS) or f)
                for f in folders
            )
    if not declared and config.train and not top.holds_images():
        raise DataError(
            f"None of the splits in {file} is on disk, such as train: {brief(config.train)}. "
            "Correct their paths, which start from the file's folder or from its path:."
        )
    taken, used = {"", *map(split_in, declared)}, set(itertools.chain(*declared.values()))
    rest = {
        n: split
        for n, split in on_disk.items()
        if split_in(n) not in taken and split[0] not in used
    }
    return declared | rest if declared else on_disk


def _literal(written: str, file: DataPath) -> list[DataPath]:
    path = posixpath.expanduser(text.local_path(written))
    return [option for option in (file.parent / path, file.parent.parent / path) if option.probe()]


def _locate(place: str, config: yolo_config.YoloConfig, file: DataPath) -> DataPath | None:
    """Find a path as written, or else by as much of its end as lies beside the file.

    Roboflow writes ../train/images for train/images, so there the file's own folder comes first.
    """
    path = posixpath.expanduser(text.local_path(place))
    parts = [part for part in path.split("/") if part not in ("", ".", "..")]
    # Cutting valid/images down to images would find another split's.
    last = max((at for at, part in enumerate(parts) if split_in(part)), default=len(parts) - 1)
    tails = [file.parent / "/".join(parts[at:]) for at in range(last + 1)]
    bases = _literal(config.path, file) if config.path and path[:1] != "/" else [file.parent]
    options = [
        *tails[: path.startswith("..") and not config.path],
        *(base / path for base in bases),
        *tails,
    ]
    return next((option.normalised() for option in options if option.probe()), None)


def read(plan: DataPlan, builder: Builder) -> None:
    root = common_folder(
        [plan.top, *(place.images for place in plan.files if isinstance(place, Pair))]
    )
    images, strays = _labelled(plan, plan.files, root, builder)
    takers: dict[str, str] = {}
    for image, file in images:
        if file and (other := takers.setdefault(file, image)) != image:
            if not builder.origin.format:
                raise DataError(f'{pairs.refuse_shared(file, other, image)} Or pass format="yolo".')
            builder.note(Kind.SHARED_LABELS, file, f"both {other} and {image} get its boxes")
    flat = {place.labels for place in plan.files if isinstance(place, Pair)}
    for place in (
        place for place in plan.others if isinstance(place, Pair) and place.labels in flat
    ):
        for image, file in _labelled(plan, [place], root, builder, quietly=True)[0]:
            if takers.get(file or "", image) != image:  # One folder serves the splits.
                raise pairs.refuse_shared(file, takers[file or ""], image)
            strays.pop(file or "", None)
    builder.root, bare = (
        root,
        {folded(stem(i.rpartition("/")[2])) for i, file in images if not file},
    )
    lost = [
        f
        for f in ahead(strays.values(), lambda f: [f])
        if yolo.recognises("", text.decode(f.head(4096), "replace"))
    ]
    renamed = [
        f for f in lost if not takers or folded(re.sub(r"^[0-9a-f]{4,}(-|__?)", "", f.stem)) in bare
    ]
    if renamed and images:
        raise DataError(
            f"{renamed[0]} is named after no image, and images such as {min(bare)!r} have no label "
            "file. Give each file the name of its image, or name the images' folder with images=."
        )
    if images and not takers and plan.others and split_in(images[0][0]) == "test":
        builder.note(Kind.UNLABELLED_SPLIT, images[0][0], "no image has a label file")
    elif images and not takers and not builder.origin.format:
        raise DataError(
            f"No image of {plan.top}, such as {images[0][0]}, has a label file in labels/ or by "
            'it. If all are background, pass format="yolo". For no labels, format="images".'
        )
    for stray in lost:
        builder.note(Kind.STRAY_LABELS, stray)

    def of_other_splits() -> Iterator[str]:
        for place in () if builder.origin.classes else plan.others:
            with contextlib.suppress(
                DataError, FileNotFoundError
            ):  # Reading that split reports it.
                yield from filter(
                    None, dict(_labelled(plan, [place], root, builder, True)[0]).values()
                )

    yolo.read(plan, builder, images, lambda: list(of_other_splits()))


def _labelled(
    plan: DataPlan,
    places: Sequence[Pair | DataPath],
    root: DataPath,
    builder: Builder,
    quietly: bool = False,
) -> tuple[list[tuple[str, str | None]], dict[str, DataPath]]:
    """Return each image's path from the root with its label file, and the files of no image."""
    found, strays = list[tuple[str, str | None]](), dict[str, DataPath]()

    def match(pair: Pair, names: list[str], whole: bool) -> dict[str, str]:
        """A file in the labels' folder wins over one beside the image."""
        files: dict[str, str] = {}
        for folder in dict.fromkeys(pair):
            there = files_below(folder, ".txt", builder, whole)
            matched = pairs.matched(names, there, folder != pair.images)
            files |= {name: f"{folder}/{file}" for name, file in matched.items()}
            spare = (
                sorted(set(there) - set(matched.values()))
                if whole and folder == pair.labels
                else []
            )
            strays.update({f"{folder}/{file}": folder / file for file in spare})
        return files

    for place in places:
        if isinstance(place, Pair):
            names = list(images_below(place.images, builder, ("",) if quietly else _EXPECTED))
            way, files = (
                f"{place.images.seen_from(root)}/".removeprefix("./"),
                match(place, names, True),
            )
            found += [(way + name, files.get(name)) for name in names]
            continue
        paths, by_folder = _listed(plan, place, root, builder, quietly), defaultdict(list)
        for path in paths:
            by_folder[path.parent].append(path.name)
        labels = {
            folder: match(_pair(Folder(folder)), names, False)
            for folder, names in by_folder.items()
        }
        found += [(path.seen_from(root), labels[path.parent].get(path.name)) for path in paths]
    return found, strays


def _listed(
    plan: DataPlan, listing: DataPath, root: DataPath, builder: Builder, quietly: bool
) -> list[DataPath]:
    if text.is_image(listing.name):
        return [listing]
    builder.watch(listing)
    names, finder = [], Finder(plan, builder, root / listing.name)
    for number, line in text.read_lines(listing):
        if line.startswith("#"):
            continue
        if not text.is_image(name := text.local_path(line.strip('"'))):
            raise DataError(
                f"In {listing}, line {number}: {brief(line)} is not an image's path. Remove it, "
                'or pass format="table" if the lines have labels too.'
            )
        # As Ultralytics has it, ./ is the list's own folder.
        names.append(
            (listing.parent / name if name.startswith("./") else DataPath(name))
            .normalised()
            .seen_from(root)
        )
    finder.locate(names)
    paths = [builder.root / file for name in names if (file := finder.find(name, quietly))]
    builder.root = root
    return paths
