"""Tar shards, read in place: which of their members belong to each image."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from prefetchd.data.detect.finder import Finder
from prefetchd.data.detect.label_maps import looks_like_map
from prefetchd.data.detect.shard_files import TAR_SUFFIXES, find_shards
from prefetchd.data.detect.splits import is_split_name
from prefetchd.data.detect.tree import Search, is_litter, list_names, stem
from prefetchd.data.formats import tar, text, webdataset
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.formats.webdataset import Sample
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.spool import Journal, replay
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

_ROLE = re.compile(r"(?<![^/])(images|jpegimages|labels|annotations)/", re.IGNORECASE)
_ANNOTATIONS = re.compile(
    r'"(points|polygons?|segmentation|shapes|regions|b\w*box\w*)"\s*:|<annotation'
)
_LISTS_IMAGES = re.compile(r'(?i)\.(jpe?g|png)"? *[,;\t ] *"?\w')


def find(search: Search) -> DataPlan | None:
    plan = find_shards(search, TAR_SUFFIXES)
    if plan and search.images:
        raise DataError(f"{search.origin.path} holds tar shards, so leave out images=.")
    return plan


def read(plan: DataPlan, builder: Builder) -> None:
    builder.root, builder.names.are_cells = plan.top, True
    list_names(plan.names, builder)
    ours = _ShardContents(plan.files, f"Indexing {plan.top.name}", builder, noting=True)
    others = _ShardContents(
        plan.others, "Reading the classes of other splits", builder, noting=False
    )
    wanted = not plan.whole_split and builder.origin.split
    inner = list(ours.folders) if ours.plain or wanted else []
    split = (
        Finder(plan, builder, plan.top).choose_split(inner) if len(inner) > 1 or wanted else None
    )
    mine = ours.folders.get(split or "", set())  # A split that shares no class has another layout.
    every = [*ours.folders.values(), *others.folders.values()]
    classes = set().union(*(names for names in every if len(ours.folders) < 2 or mine & names))
    classes = classes if ours.plain and len(classes) > 1 else set()
    builder.names.are_cells = not classes
    for name in sorted(classes):
        builder.label_of(name)

    def samples() -> Iterator[Sample]:
        for sample in ours.samples():
            if split is None or _split_folder(sample.name) == split:
                yield sample._replace(label=_class_folder(sample.name)) if classes else sample

    if ours.plain and not builder.origin.format:
        kinds = {looks_like_map(sample.name): sample.name for sample in samples()}
        if len(kinds) > 1 or (classes and all(map(is_split_name, classes))):
            ours.unread.append(kinds.get(True) or min(classes))
    if ours.unread and not (ours.labelled or builder.origin.format):
        raise DataError(
            f"{ours.unread[0]} in an archive of {plan.top} seems to be annotations or a split. "
            'Unpack it, or pass format="webdataset" to read it as it is.'
        )
    for name in ours.unread:
        builder.note(Kind.UNREAD_ANNOTATIONS, name, "unpack the archive to read it")
    webdataset.read(
        samples,
        samples if classes else lambda: itertools.chain(ours.samples(), others.samples()),
        builder,
    )


class _ShardContents:
    """The samples of some shards, kept on disk."""

    def __init__(
        self, files: Sequence[DataPath], title: str, builder: Builder, noting: bool
    ) -> None:
        self.plain = True  # They hold nothing but images, so their folders may be classes.
        self.folders: dict[str, set[str]] = defaultdict(set)  # By the split above them, or "".
        self.unread: list[str] = []
        self._samples, self.labelled, examples = Journal(), False, dict[bool, DataPath]()
        for file in builder.progress(files, title):
            builder.watch(file)
            samples, left_out = _read_shard(file, self.unread)
            examples |= {any(s.label not in (None, "-1") for s in samples): file} if samples else {}
            if len(examples) > 1 and noting:
                raise DataError(
                    f"{examples[True]} has classes, and {examples[False]} none. Read them apart."
                )
            stems = {stem(sample.name) for sample in samples}
            self.labelled |= True in examples or any(sample.objects for sample in samples)
            self.plain &= not (
                self.labelled or self.unread or any(stem(n) in stems for n in left_out)
            )
            self.plain &= all(sample.label is None for sample in samples)
            for sample in samples:
                self.folders[_split_folder(sample.name)].update(
                    filter(None, [_class_folder(sample.name)])
                )
                self._samples.log(tuple(sample))
            for name, kind in left_out.items() if noting else ():
                builder.note(kind, file / name)

    def samples(self) -> Iterator[Sample]:
        return map(Sample._make, replay(self._samples.array()))


def _read_shard(file: DataPath, unread: list[str]) -> tuple[list[Sample], dict[str, Kind]]:
    """Return its samples and the members that are left out. `unread` gains unknown annotations."""
    labels, objects, left_out = dict[str, str](), dict[str, tuple[str, bytes]](), dict[str, Kind]()
    with file.stream() as stream:
        members = tar.members(stream, file)
        names = [n for n in members if not any(is_litter(p) for p in n.split("/") if p != "..")]
        images = list(filter(text.is_image, names))
        by_stem = {_ROLE.sub("", stem(name)): name for name in images}
        for name in itertools.filterfalse(text.is_image, names):
            data = webdataset.content(stream, name, members[name])
            image, head = by_stem.get(_ROLE.sub("", stem(name))), text.decode(data, "replace")
            if image and webdataset.has_objects(name, data):
                if head.strip() or image not in objects:
                    objects[image] = name, data
            elif (label := webdataset.label_in(f"{file}/{name}", data)) is not None:
                if stem(name) not in labels or not name.lower().endswith(".json"):
                    labels[stem(name)] = label
            elif _ANNOTATIONS.search(head) or (not image and _LISTS_IMAGES.search(head)):
                unread.append(f"{file}/{name}")
            else:
                left_out[name] = Kind.NOT_AN_IMAGE
    objects = objects if any(data.strip() for _, data in objects.values()) else {}
    stems, samples = set(map(stem, images)), dict[str, Sample]()
    for name in images:
        # WebDataset's key ends at the first dot, but people's file names have more dots.
        key, short = stem(name), name[: name.index(".", name.rfind("/") + 1)]
        if key not in labels and key != short and short in stems:
            left_out[name] = Kind.EXTRA_IMAGE
        elif (key := short if key not in labels and short in labels else key) in samples:
            raise DataError(f"In {file}, {samples[key].name} and {name} share a key. Rename one.")
        elif span := members[name]:
            samples[key] = Sample(str(file), key, name, span, labels.get(key), objects.get(name))
        else:
            left_out[name] = Kind.MISSING_IMAGE
    lone = [key for key in labels if key not in samples and key not in stems]
    return list(samples.values()), left_out | dict.fromkeys(lone, Kind.MISSING_IMAGE)


def _split_folder(name: str) -> str:
    """Return the folder above an image's own that is named as a split is, or ""."""
    folders = name.split("/")[:-1]
    laid_out = len(folders) > 1 and folders[-2].lower() == "images"
    return next(filter(is_split_name, folders if laid_out else folders[:-1]), "")


def _class_folder(name: str) -> str | None:
    """Return the folder that would be an image's class."""
    folders = [folder for folder in name.split("/")[:-1] if folder.lower() != "images"]
    return folders[-1] if folders else None
