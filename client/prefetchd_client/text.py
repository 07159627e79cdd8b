"""Text that people read: sizes, and users' strings made safe for a terminal."""

import re
import reprlib
from collections.abc import Sequence

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMGT])i?)?B?\s*", re.IGNORECASE)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring, _BRIEF.maxother = 2, 120, 120
_LONGEST_BRIEF = 200


def printable(text: str) -> str:
    """Spell out escape codes and undecodable bytes. Newlines and tabs stay."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """As `printable`, with newlines spelled out too."""
    return printable(text).replace("\n", "\\n")


def brief(value: object) -> str:
    """Return a value's repr for an error message: one line, of about 200 characters at most."""
    text = one_line(_BRIEF.repr(value))
    return text if len(text) <= _LONGEST_BRIEF else f"{text[:_LONGEST_BRIEF]}..."


def first_few(indices: Sequence[object]) -> str:
    """Return the first few of a batch's indices, written as a list."""
    return brief(list(indices))


def format_size(size: float) -> str:
    if size >= 2**30:
        return f"{size / 2**30:.1f} GiB"
    if size >= 2**20:
        return f"{size / 2**20:.0f} MiB" if size >= 10 * 2**20 else f"{size / 2**20:.1f} MiB"
    return f"{size / 2**10:.0f} KiB"


def size_flag(size: float) -> str:
    """Return the smallest round value of a size flag that covers `size`."""
    if size > 4 * 2**30:
        return f"{-int(-size // 2**30)}G"
    return f"{-int(-size // 2**26) * 64}M"


def parse_size(text: str) -> int:
    """Read "512M", "1.5G" or "8GiB". Units are powers of 1024."""
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f"{brief(text)} is not a size. Write it like 512M or 8G.")
    return int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper()))


def means_off(setting: str) -> bool:
    """Return whether an environment variable's text turns something off."""
    return setting.strip().lower() in ("0", "off", "no", "false")
