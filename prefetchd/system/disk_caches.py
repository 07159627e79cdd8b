"""Where the two caches on disk lie and how large they are, as the daemon tells its templates."""

from __future__ import annotations

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from prefetchd_client.protocol.directories import cache_directory
from prefetchd_client.text import parse_size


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

    def folders(self) -> list[Path]:
        """Return the folders that an option chose."""
        files = [self.files_folder] if self.disk_cache_dir else []
        return [*files, self.decoded_folder] if self.decoded_folder else files

    def note_folders(self) -> None:
        """Leave a link to each in the cache folder, so that `prefetchd cache` finds them."""
        for folder in self.folders():
            with contextlib.suppress(OSError):
                cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
                name = hashlib.sha256(bytes(folder)).hexdigest()[:16]
                (cache_directory() / f"{name}.elsewhere").symlink_to(folder)

    @staticmethod
    def ever_used() -> list[Path]:
        return sorted(link.resolve() for link in cache_directory().glob("*.elsewhere"))

    def variables(self) -> dict[str, str]:
        """Return these settings as variables. Empty ones too are set, to override a rank's."""
        return {
            f"_PREFETCHD_OF_{name.upper()}": str(value or "") for name, value in vars(self).items()
        }

    @classmethod
    def from_variables(cls) -> DiskCaches:
        """Read the daemon's settings or, where there is no daemon, the options' variables."""

        def text(name: str) -> str:
            return os.environ.get(f"_PREFETCHD_OF_{name}", os.environ.get(f"PREFETCHD_{name}", ""))

        files, decoded = (
            Path(path).absolute() if path else None
            for path in map(text, ("DISK_CACHE_DIR", "CACHE_DIR"))
        )
        cache = parse_size(text("CACHE") or "0") if decoded else 0
        return cls(parse_size(text("DISK_CACHE") or "0"), files, cache, decoded)
