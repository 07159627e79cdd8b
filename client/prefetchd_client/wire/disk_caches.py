"""Where the two caches on disk lie and how large they are, as the daemon tells its templates."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from prefetchd_client.wire.address import cache_directory
from prefetchd_client.wire.text import parse_size


@dataclass(frozen=True)
class DiskCaches:
    """`--disk-cache` and its `--disk-cache-dir`, and the `--cache` that has a `--cache-dir`."""

    disk_cache: int = 0
    disk_cache_dir: Path | None = None
    cache: int = 0
    cache_dir: Path | None = None

    @property
    def files_folder(self) -> Path:
        return (self.disk_cache_dir or cache_directory()) / "files"

    @property
    def decoded_folder(self) -> Path | None:
        return self.cache_dir and self.cache_dir / "decoded"

    def variables(self) -> dict[str, str]:
        """All are set, so that those of a rank whose environment a template has do not count."""
        return {f"_PREFETCHD_OF_{n.upper()}": str(own or "") for n, own in vars(self).items()}

    @classmethod
    def from_variables(cls) -> DiskCaches:
        """The daemon's, or in a process that has none, the options' own variables."""

        def text(name: str) -> str:
            return os.environ.get(f"_PREFETCHD_OF_{name}", os.environ.get(f"PREFETCHD_{name}", ""))

        files, decoded = (
            Path(own).absolute() if own else None
            for own in map(text, ("DISK_CACHE_DIR", "CACHE_DIR"))
        )
        cache = parse_size(text("CACHE") or "0") if decoded else 0
        return cls(parse_size(text("DISK_CACHE") or "0"), files, cache, decoded)
