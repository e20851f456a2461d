"""Phrases that notes and errors share."""

from collections.abc import Collection
from itertools import islice


def some(names: Collection[object], most: int = 3) -> str:
    """The first few names, and how many are left."""
    shown = ", ".join(str(name) for name in islice(names, most))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
