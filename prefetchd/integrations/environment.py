"""How `install` and `run` reach the processes below them: by environment variables."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

STARTUP = str(Path(__file__).with_name("startup"))
_FLAGS = "_PREFETCHD_INSTALL"


@dataclass(frozen=True)
class InstallOptions:
    """Which DataLoaders to serve, and what to do when something goes wrong."""

    strict: bool = False
    all_loaders: bool = False
    skip_bad_samples: int = 0

    @classmethod
    def inherited(cls) -> InstallOptions | None:
        if (flags := os.environ.get(_FLAGS)) is None:
            return None
        return cls(**json.loads(flags))

    def variables(self, present: Mapping[str, str]) -> dict[str, str]:
        """Return what to add to an environment, so that each Python in it installs these."""
        flags = json.dumps(vars(self))
        return {_FLAGS: flags, "PYTHONPATH": os.pathsep.join([STARTUP, *_other_paths(present)])}


def remove_variables() -> None:
    os.environ.pop(_FLAGS, None)
    if paths := _other_paths(os.environ):
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    else:
        os.environ.pop("PYTHONPATH", None)


def _other_paths(environment: Mapping[str, str]) -> list[str]:
    paths = environment.get("PYTHONPATH", "")
    return [path for path in paths.split(os.pathsep) if path != STARTUP] if paths else []
