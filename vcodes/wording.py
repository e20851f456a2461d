"""Phrases that summaries and errors share, and arguments that may be one or many."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any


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
