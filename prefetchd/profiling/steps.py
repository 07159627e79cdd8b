"""Names the step of a user's pipeline that a stack is in.

| The stack's innermost                   | The step                          |
|-----------------------------------------|-----------------------------------|
| Transform, unless it only calls others  | Its class                         |
| Function that is no basic library's     | It, after the first such function |
| Line of `__getitem__` itself            | What that line calls              |
| Code of prefetchd's, with none of these | The part of prefetchd             |
"""

from __future__ import annotations

import enum
import functools
import os
import re
import sysconfig
from types import FrameType
from typing import Any, NamedTuple


class Authorship(enum.Enum):
    """Whose code a file is."""

    USER = enum.auto()
    PACKAGE = enum.auto()  # An installed one that may hold a pipeline, such as Ultralytics.
    TRANSFORMS = enum.auto()  # A library of transforms, whose inner functions are no steps.
    BASIC = enum.auto()  # Python, NumPy, Pillow and the like.
    PREFETCHD = enum.auto()
    PROFILER = enum.auto()


class StepKey(NamedTuple):
    """A step, and a line at which it was seen."""

    name: str
    file: str = ""
    line: int = 0
    is_call: bool = False


_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
_BASIC = re.compile(
    r"(torch|numpy|PIL|cv2|scipy|pandas|pyarrow|h5py|pycocotools|albucore|pydantic|wrapt"
    r"|cloudpickle|msgspec|torchvision/(?!datasets|transforms)\w+)\b"
)
_TRANSFORMS = re.compile(r"(torchvision/transforms|albumentations|kornia|imgaug)\b")
_OURS = re.compile(r".*/prefetchd(?:_client)?/(.*)")
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_DECODERS = re.compile(
    r"/PIL/(ImageFile|\w+ImagePlugin)\.py|/torchvision/io/|/prefetchd/images/"
    r"|/prefetchd/accelerate/(decodes|pillow_decoding|opencv)\.py"
)
_OPENCV_DECODERS = "imread", "imdecode"
_CALLS_OTHERS = re.compile(r"Compose|Lambda|Sequential|OneOf|SomeOf|Random(Apply|Choice|Order)")
_CALLING = frozenset(("__call__", "forward"))
_FETCHING = frozenset(("__getitem__", "__getitems__", "__iter__", "__next__"))
_UNNAMED = frozenset(("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"))
_OUR_PARTS = {
    "data/storage/": "reading files",
    "images/": "decoding",
    "data/render/": "rendering",
    "data/ops/": "the recipe's ops",
    "data/targets/": "targets",
    "data/": "planning the batch",
    "worker/sharing/": "watching the lane's state",
    "worker/lanes/fingerprint": "watching the lane's state",
    "worker/seeding": "seeding",
    "worker/arena": "writing the batch",
    "worker/gathering": "writing the batch",
    "pickling/": "writing the batch",
}


@functools.cache
def authorship_of(file: str) -> Authorship:
    if file.startswith(os.path.join(_PACKAGE, "profiling", "")):
        return Authorship.PROFILER
    if file.startswith(os.path.join(_PACKAGE, "")) or "/prefetchd_client/" in file:
        return Authorship.PREFETCHD
    if installed := _INSTALLED.match(file):
        if _BASIC.match(installed[1]):
            return Authorship.BASIC
        return Authorship.TRANSFORMS if _TRANSFORMS.match(installed[1]) else Authorship.PACKAGE
    is_python = file.startswith((os.path.join(sysconfig.get_path("stdlib"), ""), "<frozen ", "<@"))
    return Authorship.BASIC if is_python else Authorship.USER


def step_of(
    innermost: FrameType | None, root: FrameType | None, compiled: Any
) -> tuple[StepKey, bool]:
    """Return the step of the frames below `root`, and whether the cache could save their work.

    `compiled` is the C function that the innermost frame was in, if any.
    """
    frames = []
    while innermost and innermost is not root:
        frames.append(innermost)
        innermost = innermost.f_back
    frames.reverse()
    files = [frame.f_code.co_filename for frame in frames]
    decodes = any(map(_is_decoder, files)) or getattr(compiled, "__name__", "") in _OPENCV_DECODERS
    decodes = decodes and any(map(_uses_cache, files))
    walk = _StackWalk()
    for frame in frames:
        walk.enter(frame)
    if (place := walk.place) is None:
        return _without_users_code(frames, walk.collating), decodes
    is_call = False
    if walk.transform and not (walk.outer and _CALLS_OTHERS.search(walk.transform.__name__)):
        name = walk.transform.__name__
    elif is_call := place.f_code.co_name in _FETCHING:
        name = _callee(frames[frames.index(place) :], compiled) or _function_name(place)
    else:
        name = " > ".join(dict.fromkeys(map(_function_name, (walk.outer or place, place))))
    if walk.collating and not name.startswith("collate_fn"):
        name = f"collate_fn: {name}"
    return StepKey(name, place.f_code.co_filename, place.f_lineno or 0, is_call), decodes


class _StackWalk:
    """What is known of a stack's step, after its frames so far from the outermost."""

    transform: type | None = None
    outer: FrameType | None = None  # The first function below the transform or the Dataset.
    place: FrameType | None = None  # The frame whose line is shown.
    collating = False

    def enter(self, frame: FrameType) -> None:
        name, whose = frame.f_code.co_name, authorship_of(frame.f_code.co_filename)
        if (
            whose in (Authorship.BASIC, Authorship.PREFETCHD, Authorship.PROFILER)
            or name in _UNNAMED
        ):
            self.collating |= whose is Authorship.PREFETCHD and name == "collate"
            return
        owner = _class_of(frame)
        if owner and name in _CALLING:
            self.transform, self.outer, self.place = owner, None, frame
        elif whose is Authorship.TRANSFORMS:
            if owner and owner is self.transform and _is_in_module_of(frame, owner):
                self.place = frame
        elif owner and (_is_dataset(owner) or not self.place):
            self.transform, self.outer, self.place = None, None, frame
        elif (
            whose is Authorship.USER and not owner and self.transform and _is_in_library(self.place)
        ):
            self.transform, self.outer, self.place = None, frame, frame  # As under a Lambda.
        else:
            self.outer, self.place = self.outer or frame, frame


def _without_users_code(frames: list[FrameType], collating: bool) -> StepKey:
    if collating:
        return StepKey("collate_fn")
    files = [frame.f_code.co_filename for frame in frames]
    for position, frame in enumerate(frames):
        if frame.f_code.co_name == "run_sample":  # The Dataset is a basic library's own.
            for inner in reversed(frames[position:]):
                if inner.f_code.co_name in _FETCHING:
                    return StepKey(_function_name(inner), inner.f_code.co_filename, inner.f_lineno)
    part = next(filter(None, map(_our_part, reversed(files))), "other work")
    return StepKey(f"prefetchd: {part}")


@functools.cache
def _our_part(file: str) -> str:
    found = _OURS.match(file) if authorship_of(file) is Authorship.PREFETCHD else None
    inside = found[1] if found else ""
    return next((part for start, part in _OUR_PARTS.items() if inside.startswith(start)), "")


@functools.cache
def _is_decoder(file: str) -> bool:
    return bool(_DECODERS.search(file))


@functools.cache
def _uses_cache(file: str) -> bool:
    return file.startswith((f"{_PACKAGE}/accelerate/", f"{_PACKAGE}/images/"))


def _is_in_module_of(frame: FrameType, kind: type) -> bool:
    return bool(frame.f_globals.get("__name__") == kind.__module__)


def _is_in_library(frame: FrameType | None) -> bool:
    return frame is not None and authorship_of(frame.f_code.co_filename) is not Authorship.USER


def _is_dataset(kind: type) -> bool:
    """Tell a dataset by its classes' names, since containers of boxes have `__getitem__` too."""
    return any("dataset" in base.__name__.lower() for base in kind.__mro__)


def _class_of(frame: FrameType) -> type | None:
    """Return the class of the object whose method the frame runs."""
    code = frame.f_code
    if not code.co_argcount or code.co_varnames[0] != "self":
        return None
    return type(frame.f_locals.get("self"))


def _function_name(frame: FrameType) -> str:
    owner, name = _class_of(frame), frame.f_code.co_name
    return f"{owner.__name__}.{name}" if owner else name


def _callee(frames: list[FrameType], compiled: Any) -> str:
    """Return the name of the library's function that the first frame is calling, or ""."""
    for frame in frames[1:]:
        name, module = frame.f_code.co_name, str(frame.f_globals.get("__name__")).split(".")
        if module[0] == "prefetchd":
            if isinstance(accelerated := frame.f_locals.get("name"), str):  # As "OpenCV imread".
                return accelerated.partition(" ")[2]
        elif name == "__torch_function__":
            return str(getattr(frame.f_locals.get("func"), "__name__", ""))
        elif name not in _UNNAMED:
            if _class_of(frame):
                return str(getattr(frame.f_code, "co_qualname", name))
            return f"{module[-1] if module[0] == 'PIL' else module[0]}.{name}"
    return str(getattr(compiled, "__name__", ""))
