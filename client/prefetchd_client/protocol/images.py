"""What the client and a template of built-in data tell each other, beside the batches' arrays."""

from __future__ import annotations

from typing import Any

from prefetchd_client.protocol.encoding import Record

KindFields = dict[str, dict[str, Any]]
"""The kinds of target that a dataset holds, by name, each with what it remembers of the dataset."""
VIEW_START = "indices"
"""A batch holds the arrays of each of its views in turn, and each view's begin with this one."""


class ImageInfo(Record, frozen=True):
    """What a dataset of images holds. `notes` say what was mended.

    The digests hold wherever the files lie.
    `digest` covers the whole index. `samples` covers only which image each position is, and the
    classes: checkpoints store it, so no release may compute it differently.
    """

    size: int
    digest: str
    samples: str
    classes: list[str]
    category_ids: list[int | str]
    notes: list[str]
    kinds: KindFields

    @property
    def identity(self) -> str:
        return f"{self.size} images ({self.samples})"
