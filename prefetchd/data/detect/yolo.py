"""YOLO's layouts: splits that data.yaml declares, that are folders, or that are lists of images."""

import contextlib
import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from prefetchd.data.detect import pairs, tree
from prefetchd.data.detect.finder import Finder
from prefetchd.data.detect.pairs import IMAGE_FOLDERS, Pair
from prefetchd.data.detect.splits import choose_split, is_split_name, split_in
from prefetchd.data.detect.tree import Folder, Search, folded, stem
from prefetchd.data.detect.walk import files_below, images_below
from prefetchd.data.formats import text, yolo, yolo_config
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.formats.yolo_config import YoloConfig
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath, ahead, common_folder
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_ROLES = ("labels", "label", "annotations")
_DECLARES_CLASSES = re.compile(r"""(?im)(^|[{,]) *["']?(names|nc)["']? *:""")
_HASH = re.compile(r"^[0-9a-f]{4,}(-|__?)")  # Which Label Studio puts before a name.
_EXPECTED = (".txt", ".names", ".labels", ".cache", ".npy", ".yaml")

Split = tuple[Pair | DataPath, ...]
"""Folders, single images, and text files that list images."""
Labelled = list[tuple[str, str | None]]
"""Each image's path from the root, with its label file."""


def find(search: Search) -> DataPlan | None:
    origin, top, file = search.origin, search.folder, search.file or ""
    is_config = file.lower().endswith(yolo_config.SUFFIXES)
    if file and not (is_config or _is_list(search, file)):
        return None
    above = list(_upwards(top))
    config = top.path / file if is_config else next(filter(None, map(_config_in, above)), None)
    if file and not is_config:
        splits, settings = {stem(file): Split([top.path / file])}, YoloConfig()
    else:
        settings = (
            yolo_config.read_config(config)
            if config and config.parent == top.path
            else YoloConfig()
        )
        splits = _splits(search, config, settings)
    if not splits:
        return None
    chosen = choose_split(origin, splits)
    others = [place for split in splits.values() if split != chosen for place in split]
    names = [config] if config else []
    if config and isinstance(settings.names, str):
        names.append(_locate(settings.names, settings, config) or top.path / settings.names)
    for place in (*chosen, *(() if origin.classes else others)):
        near = _upwards(Folder(place.labels)) if isinstance(place, Pair) else ()
        names += tree.names_file(*itertools.islice(near, 2), *above)
    root, first, notes = config.parent if config else top.path, chosen[0], []
    root = search.images.path if search.images and isinstance(first, DataPath) else root
    written = settings.path or (train if (train := str(settings.train)).startswith("/") else "")
    if config and written and not _literal(written, config):
        instead = first.images if isinstance(first, Pair) else first
        notes = [
            (Kind.MOVED_FOLDER, config, f"{brief(written)} does not exist, so {instead} was read")
        ]
    return DataPlan(root, chosen, tuple(others), names=(*dict.fromkeys(names),), notes=tuple(notes))


def _splits(search: Search, config: DataPath | None, settings: YoloConfig) -> dict[str, Split]:
    """Return the splits, or nothing if neither label files nor data.yaml show it to be YOLO's."""
    top, described = search.folder, bool(config or search.insists)
    lists = {stem(n): Split([top.path / n]) for n in top.files(".txt") if is_split_name(stem(n))}
    holds = partial(_holds, deep=described or bool(lists or tree.names_file(top)))
    found = pairs.find_pairs(search, _ROLES, holds, True)
    splits = {name: Split([Pair(a.path, (b or a).path)]) for name, (a, b) in found.items()}
    if config and not search.images:
        splits = _with_declared(splits, settings, config, top)
    labelled = any(labels and images.holds_images() for images, labels in found.values())
    # A data.yaml may also lie beside class folders.
    laid_out = described and any(
        isinstance(place, DataPath)
        or place.images != place.labels
        or place.images.name.lower() in IMAGE_FOLDERS
        for place in itertools.chain(*splits.values())
    )
    if not (search.file or labelled or laid_out):
        return {}
    return lists if lists and search.origin.split is not None and list(splits) == [""] else splits


def _holds(images: Folder, labels: Folder, deep: bool = False) -> bool:
    """Tell whether a folder holds YOLO label files for these images.

    An empty file counts if it lies apart, or is named after an image.
    """
    for folder, name, head in tree.some_heads(labels, ".txt", deep or labels is not images):
        belongs = labels is not images or stem(name) in map(stem, folder.images)
        if yolo.recognises(name, head) or (belongs and not head.strip()):
            return True
    return False


def _is_list(search: Search, file: str) -> bool:
    """Tell whether a file's lines have only an image's path, unlike a table's."""
    if not file.lower().endswith(".txt"):
        return False
    lines = [line.strip('"') for _, line in text.lines_of(search.folder.head(file))[:20]]
    paths = (line for line in lines if not re.match(r"\S*[,;\t]|\d+ [^/]*$", line))
    return search.insists or not lines or any(map(text.is_image, paths))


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
        raise DataError(f"{folder.path} has several dataset files: {brief(found)}. Name one.")
    return folder.path / found[0] if found else None


def _place(path: DataPath) -> Pair | DataPath:
    if path.probe() == "file":
        return path
    return _pair((folder := Folder(path)).child(*IMAGE_FOLDERS) or folder)


def _pair(images: Folder) -> Pair:
    return Pair(images.path, (pairs.labels_of(images, _ROLES, _holds, True) or images).path)


def _with_declared(
    on_disk: dict[str, Split], config: YoloConfig, file: DataPath, top: Folder
) -> dict[str, Split]:
    """Return the splits that data.yaml declares, and any others that are on disk.

    A split that is there in part keeps its absent places, so that reading it fails.
    """
    declared: dict[str, Split] = {}
    for name in ("train", "val", "valid", "validation", "test"):
        given = getattr(config, name)
        written = [given] if isinstance(given, str) else given
        found = {place: _locate(place, config, file) for place in written if place}
        if any(found.values()):
            declared[name] = tuple(_place(path or file.parent / p) for p, path in found.items())
    if not declared and config.train and not top.holds_images():
        raise DataError(
            f"None of the splits in {file} is on disk, such as train: {brief(config.train)}. "
            "Correct their paths, which start from the file's folder or from its path:."
        )
    taken, used = {"", *map(split_in, declared)}, set(itertools.chain(*declared.values()))
    rest = {n: s for n, s in on_disk.items() if split_in(n) not in taken and s[0] not in used}
    return declared | rest if declared else on_disk


def _literal(written: str, file: DataPath) -> list[DataPath]:
    path = posixpath.expanduser(text.local_path(written))
    return [option for option in (file.parent / path, file.parent.parent / path) if option.probe()]


def _locate(place: str, config: YoloConfig, file: DataPath) -> DataPath | None:
    """Find a path as written, or else by as much of its end as lies beside the file.

    Roboflow writes ../train/images for train/images, so there the file's own folder comes first.
    """
    path = posixpath.expanduser(text.local_path(place))
    parts = [part for part in path.split("/") if part not in ("", ".", "..")]
    # Cutting valid/images down to images would find another split's.
    last = max((at for at, part in enumerate(parts) if split_in(part)), default=len(parts) - 1)
    tails = [file.parent / "/".join(parts[at:]) for at in range(last + 1)]
    bases = _literal(config.path, file) if config.path and path[:1] != "/" else [file.parent]
    first = tails[:1] if path.startswith("..") and not config.path else []
    options = [*first, *(base / path for base in bases), *tails]
    return next((option.normalised() for option in options if option.probe()), None)


def read(plan: DataPlan, builder: Builder) -> None:
    folders = [place for place in plan.files if isinstance(place, Pair)]
    builder.root = common_folder([plan.top, *(pair.images for pair in folders)])
    ours, theirs = _LabelFiles(plan, builder, noting=True), _LabelFiles(plan, builder, noting=False)
    images = [labelled for place in plan.files for labelled in ours.of(place)]
    takers: dict[str, str] = {}
    for image, file in images:
        if file and (other := takers.setdefault(file, image)) != image:
            if not builder.origin.format:
                raise DataError(f'{pairs.refuse_shared(file, other, image)} Or pass format="yolo".')
            builder.note(Kind.SHARED_LABELS, file, f"both {other} and {image} get its boxes")
    for place in plan.others:  # One folder may serve several splits.
        shares = isinstance(place, Pair) and any(place.labels == pair.labels for pair in folders)
        for image, file in theirs.of(place) if shares else ():
            if file and takers.get(file, image) != image:
                raise pairs.refuse_shared(file, takers[file], image)
            ours.strays.pop(file or "", None)
    _account_for_unlabelled(plan, builder, images, list(ours.strays.values()))

    def of_other_splits() -> Iterator[str]:
        for place in () if builder.origin.classes else plan.others:
            with contextlib.suppress(DataError, FileNotFoundError):  # Its own reading reports it.
                yield from (file for _, file in theirs.of(place) if file)

    yolo.read(plan, builder, images, lambda: list(of_other_splits()))


def _account_for_unlabelled(
    plan: DataPlan, builder: Builder, images: Labelled, strays: list[DataPath]
) -> None:
    """Refuse images that would be background only because their label files were not found."""
    bare = [image for image, file in images if not file]
    stems, none = (
        {folded(stem(image.rpartition("/")[2])) for image in bare},
        len(bare) == len(images),
    )
    for stray in ahead(strays, lambda file: [file]):
        if yolo.recognises(stray.name, text.decode(stray.head(4096), "replace")):
            builder.note(Kind.STRAY_LABELS, stray)
            if bare and (none or folded(_HASH.sub("", stray.stem)) in stems):
                raise DataError(
                    f"{stray} is named after no image, and images such as {bare[0]} have no label "
                    "file. Name each file after its image, or name their folder with images=."
                )
    if bare and none and plan.others and split_in(bare[0]) == "test":
        builder.note(Kind.UNLABELLED_SPLIT, bare[0], "no image has a label file")
    elif bare and none and not builder.origin.format:
        raise DataError(
            f"No image of {plan.top}, such as {bare[0]}, has a label file in labels/ or beside "
            'it. If all are background, pass format="yolo". For no labels, format="images".'
        )


class _LabelFiles:
    """Finds the images of folders and lists, and their label files. `strays` have no image."""

    def __init__(self, plan: DataPlan, builder: Builder, noting: bool) -> None:
        self._plan, self._builder, self._root, self._noting = plan, builder, builder.root, noting
        self.strays: dict[str, DataPath] = {}

    def of(self, place: Pair | DataPath) -> Labelled:
        if isinstance(place, Pair):
            expected = _EXPECTED if self._noting else None
            names = list(images_below(place.images, self._builder, expected))
            way, files = place.images.prefix_from(self._root), self._match(place, names, True)
            return [(way + name, files.get(name)) for name in names]
        paths, folders = (
            [place] if text.is_image(place.name) else self._listed(place),
            defaultdict(list),
        )
        for path in paths:
            folders[path.parent].append(path.name)
        found = {f: self._match(_pair(Folder(f)), names, False) for f, names in folders.items()}
        return [(path.seen_from(self._root), found[path.parent].get(path.name)) for path in paths]

    def _match(self, pair: Pair, names: list[str], whole: bool) -> dict[str, str]:
        """A file in the labels' folder wins over one beside the image."""
        files: dict[str, str] = {}
        for folder in dict.fromkeys(pair):
            there = files_below(folder, ".txt", self._builder, whole)
            matched = pairs.matched(names, there, folder != pair.images)
            files |= {name: f"{folder}/{file}" for name, file in matched.items()}
        spare = sorted(set(there) - set(matched.values())) if whole else []
        self.strays |= {f"{folder}/{file}": folder / file for file in spare}
        return files

    def _listed(self, listing: DataPath) -> list[DataPath]:
        builder, root, names = self._builder, self._root, []
        builder.watch(listing)
        for number, line in text.read_lines(listing):
            if line.startswith("#"):
                continue
            if not text.is_image(name := text.local_path(line.strip('"'))):
                raise DataError(
                    f"In {listing}, line {number}: {brief(line)} is not an image's path. Remove "
                    'it, or pass format="table" if the lines have labels too.'
                )
            # As Ultralytics has it, ./ is the list's own folder.
            path = listing.parent / name if name.startswith("./") else DataPath(name)
            names.append(path.normalised().seen_from(root))
        (finder := Finder(self._plan, builder, root / listing.name)).locate(names)
        files = (finder.find(name, quietly=not self._noting) for name in names)
        paths, builder.root = [builder.root / file for file in files if file], root
        return paths
