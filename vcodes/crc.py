"""CRC32C, from a library that uses the widest instructions and frees the GIL."""

from typing import TYPE_CHECKING

from fastcrc import crc32

if TYPE_CHECKING:
    import numpy as np


def crc32c(data: "bytes | memoryview | np.ndarray", before: int = 0) -> int:
    """Of contiguous `data`, following on from bytes whose CRC is `before`."""
    return crc32.iscsi(memoryview(data).cast("B"), before)  # type: ignore[arg-type]
