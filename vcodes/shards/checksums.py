"""Checking a batch of codes against each clip's CRC32C in one pass."""

from functools import cache

import numpy as np

from vcodes.crc import crc32c

GROUP = 512


def group_checksums(codes: np.ndarray) -> list[int]:
    """The CRC32C of each `GROUP` rows of `codes`, uint8 (clips, bytes), laid end to end."""
    return [crc32c(codes[start : start + GROUP]) for start in range(0, len(codes), GROUP)]


def first_mismatch(codes: np.ndarray, found: list[int], checksums: np.ndarray) -> int | None:
    """The first row of `codes` whose CRC32C is not the one given. `found` is `group_checksums`.

    A CRC is linear, so that of a group follows from those of its clips, which spares a call each.
    """
    table, places = _shifts(codes.shape[1])
    checksums = np.ascontiguousarray(checksums, "<u4")
    for start, checksum in zip(range(0, len(codes), GROUP), found, strict=True):
        group = checksums[start : start + GROUP].view(np.uint8)
        if checksum != np.bitwise_xor.reduce(table.take(places[-len(group) :] + group)):
            return next(row for row in range(len(codes)) if crc32c(codes[row]) != checksums[row])
    return None


@cache
def _shifts(size: int) -> tuple[np.ndarray, np.ndarray]:
    """What each byte of each clip's CRC adds to its group's, and where its entries start."""
    zeros = bytes(size)
    # images[n, bit]: that bit of a CRC, once n more clips have followed.
    step = np.array([crc32c(zeros, 1 << bit) ^ crc32c(zeros) for bit in range(32)], np.uint32)
    bits = np.arange(32, dtype=np.uint32)
    images = [np.uint32(1) << bits]
    for _ in range(GROUP - 1):
        images.append(np.bitwise_xor.reduce((images[-1][:, None] >> bits & 1) * step, axis=1))
    by_byte = np.array(images[::-1]).reshape(GROUP * 4, 8)
    table = np.zeros((GROUP * 4, 1), np.uint32)
    for bit in range(8):
        table = np.hstack([table, table ^ by_byte[:, bit, None]])
    return table.reshape(-1), np.arange(GROUP * 4) * 256
