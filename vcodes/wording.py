"""Phrases that summaries and errors share, and arguments as people give them."""

import re
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from vcodes.errors import InputError


def several(values: Any) -> list[Any]:
    """One value, or many, as a list of plain Python values."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if values is None:
        return []
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    return list(values)


def some(names: Collection[object], most: int = 3) -> str:
    """The first few names, and how many are left."""
    shown = ", ".join(str(name) for name in islice(names, most))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_units(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} bytes"


def parse_bytes(size: int | str) -> int:
    """`2GB` is 2×10⁹ bytes and `2GiB` is 2×2³⁰, in any letter case."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not match:
        raise InputError(f"{size!r} is not a size. Write it like 500MB, 1.5GB or 2GiB.")
    power = " kmgt".index(match[2] or " ")
    return round(float(match[1]) * (1024 if match[3] else 1000) ** power)
