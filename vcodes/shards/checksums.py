"""Checking a batch of codes against each clip's CRC32C in one pass."""

from functools import cache

import numpy as np
from google_crc32c import extend
from google_crc32c import value as crc32c

GROUP = 512


def first_mismatch(codes: np.ndarray, checksums: np.ndarray) -> int | None:
    """The first row of `codes`, uint8 (clips, bytes), whose CRC32C is not the one given.

    A CRC is linear, so that of many clips end to end follows from their own. One call for all
    of them spares a call for each, and is long enough to let other threads run.
    """
    table, places = _shifts(codes.shape[1])
    checksums = np.ascontiguousarray(checksums, "<u4")
    for start in range(0, len(codes), GROUP):
        group = checksums[start : start + GROUP].view(np.uint8)
        expected = np.bitwise_xor.reduce(table.take(places[-len(group) :] + group))
        if crc32c(codes[start : start + GROUP]) != expected:
            return next(row for row in range(len(codes)) if crc32c(codes[row]) != checksums[row])
    return None


@cache
def _shifts(size: int) -> tuple[np.ndarray, np.ndarray]:
    """What each byte of each clip's CRC adds to its group's, and where its entries start."""
    zeros = bytes(size)
    # images[n, bit]: that bit of a CRC, once n more clips have followed.
    step = np.array([extend(1 << bit, zeros) ^ crc32c(zeros) for bit in range(32)], np.uint32)
    bits = np.arange(32, dtype=np.uint32)
    images = [np.uint32(1) << bits]
    for _ in range(GROUP - 1):
        images.append(np.bitwise_xor.reduce((images[-1][:, None] >> bits & 1) * step, axis=1))
    by_byte = np.array(images[::-1]).reshape(GROUP * 4, 8)
    table = np.zeros((GROUP * 4, 1), np.uint32)
    for bit in range(8):
        table = np.hstack([table, table ^ by_byte[:, bit, None]])
    return table.reshape(-1), np.arange(GROUP * 4) * 256
