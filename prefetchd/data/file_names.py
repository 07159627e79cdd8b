"""File names as text and as the system takes them, which differ in an ASCII locale.

There, Python spells each byte of an accent as a surrogate. Datasets are taken to be named in UTF-8.
"""

from __future__ import annotations

import contextlib
import sys
import unicodedata

_ASCII = sys.getfilesystemencoding() == "ascii"


def on_disk(text: str) -> str:
    return _recoded(text, "ascii") if _ASCII else text


def as_text(name: str) -> str:
    return _recoded(name, "utf-8") if _ASCII else name


def composed(name: str) -> str:
    """Return a name with its accents composed, since macOS spells them another way."""
    return unicodedata.normalize("NFC", as_text(name))


def _recoded(name: str, encoding: str) -> str:
    with contextlib.suppress(UnicodeEncodeError):  # Then it is no file's name in any locale.
        return name.encode(errors="surrogateescape").decode(encoding, "surrogateescape")
    return name
