"""The bytes of one WebDataset tar, laid out for all of its samples at once."""

import tarfile
from io import BytesIO

import numpy as np
from numpy.lib.format import write_array_header_1_0

from vcodes.store.versions import Version

BLOCK = tarfile.BLOCKSIZE
NPY_HEADER = 128
CODES_AT = BLOCK + NPY_HEADER  # From the start of a sample.
END_BLOCKS = 2

KEY = slice(0, 16)
SIZE = slice(124, 135)
CHECKSUM = slice(148, 154)
DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def least_sample_bytes(version: Version) -> int:
    """The room that a sample takes if its row fits one block, as most do."""
    return (int(_blocks(NPY_HEADER + version.code_bytes)) + 5) * BLOCK


def build_tar(
    version: Version,
    clip_ids: np.ndarray,
    labels: np.ndarray,
    rows: list[bytes],
    codes: list[np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """The tar, and the block at which each sample starts followed by where the last one ends.

    `rows` holds each clip's JSON, and `codes` its code as flat uint8.
    """
    classes = [b"%d" % label for label in labels.tolist()]
    npy_sizes = np.full(len(rows), NPY_HEADER + version.code_bytes)
    row_sizes = np.array([len(row) for row in rows])
    class_sizes = np.array([len(text) for text in classes])

    bounds = np.append(0, np.cumsum(_blocks(npy_sizes) + _blocks(row_sizes) + 4))
    npy_at = bounds[:-1]
    row_at = npy_at + 1 + _blocks(npy_sizes)
    class_at = bounds[1:] - 2

    blocks = np.zeros((bounds[-1] + END_BLOCKS, BLOCK), np.uint8)
    keys = _digits(clip_ids, KEY, bits=4)
    blocks[npy_at] = _headers(keys, "codes.npy", npy_sizes)
    blocks[row_at] = _headers(keys, "json", row_sizes)
    blocks[class_at] = _headers(keys, "cls", class_sizes)
    blocks[npy_at + 1, :NPY_HEADER] = _npy_header(version)

    tar = blocks.reshape(-1)
    view = tar.data
    for start, code in zip((npy_at * BLOCK + CODES_AT).tolist(), codes, strict=True):
        view[start : start + len(code)] = code.data
    for texts, headers_at in ((rows, row_at), (classes, class_at)):
        for text, start in zip(texts, ((headers_at + 1) * BLOCK).tolist(), strict=True):
            view[start : start + len(text)] = text
    return tar, bounds


def _blocks(size: np.ndarray | int) -> np.ndarray:
    return (np.asarray(size) + BLOCK - 1) // BLOCK


def _digits(values: np.ndarray, field: slice, bits: int) -> np.ndarray:
    """Each value as octal or hexadecimal text that fills `field`."""
    shifts = np.arange(field.stop - field.start)[::-1] * bits
    return DIGITS[(values.astype(np.int64)[:, None] >> shifts) & ((1 << bits) - 1)]


def _headers(keys: np.ndarray, suffix: str, sizes: np.ndarray) -> np.ndarray:
    template = tarfile.TarInfo(f"{'0' * KEY.stop}.{suffix}").tobuf(tarfile.USTAR_FORMAT)
    headers = np.tile(np.frombuffer(template, np.uint8), (len(keys), 1))
    headers[:, KEY] = keys
    headers[:, SIZE] = _digits(sizes, SIZE, bits=3)
    # A header's checksum is the sum of its bytes, and the template has "0" in both fields.
    raised = sum((headers[:, field] - ord("0")).sum(axis=1, dtype=int) for field in (KEY, SIZE))
    headers[:, CHECKSUM] = _digits(
        np.asarray(raised + int(template[CHECKSUM], 8)), CHECKSUM, bits=3
    )
    return headers


def _npy_header(version: Version) -> np.ndarray:
    header = BytesIO()
    fields = {"descr": np.dtype(version.dtype).str, "shape": tuple(version.code_shape)}
    write_array_header_1_0(header, fields | {"fortran_order": False})
    return np.frombuffer(header.getvalue(), np.uint8)
