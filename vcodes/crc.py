"""CRC32C, from a library that uses the widest instructions and frees the GIL."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fastcrc import crc32

if TYPE_CHECKING:
    import numpy as np


def crc32c(data: "bytes | memoryview | np.ndarray", before: int = 0) -> int:
    """Of contiguous `data`, following on from bytes whose CRC is `before`."""
    return crc32.iscsi(memoryview(data).cast("B"), before)  # type: ignore[arg-type]


def crc32c_of_each(rows: "np.ndarray") -> Iterator[int]:
    """Of the items of a contiguous array."""
    data, size = memoryview(rows.reshape(-1)).cast("B"), rows[:1].nbytes  # type: ignore[arg-type]
    return (crc32.iscsi(data[at : at + size]) for at in range(0, len(data), size or 1))
