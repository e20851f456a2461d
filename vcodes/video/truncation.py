"""Whether a file is shorter than its own header says.

FFmpeg plays what there is of a cut-off file and says nothing, so a half-finished download would
pass for a short video. Reading the container's declared length finds it before any decoding.
"""

import struct
from typing import IO

from vcodes.errors import VideoError

FIRST_MP4_BOXES = {b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip", b"styp"}
MATROSKA = b"\x1a\x45\xdf\xa3"
MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
MAX_BOXES = 100_000


def refuse_truncated(file: IO[bytes], size: int) -> None:
    head = _read(file, 0, 1024)
    if head[4:8] in FIRST_MP4_BOXES:
        declared = _mp4_length(file, size)
    elif head.startswith(b"RIFF"):
        declared = _riff_length(file, size)
    elif head.startswith(MATROSKA):
        declared = _matroska_length(head)
    else:
        declared = _transport_stream_length(head, size)
    file.seek(0)
    if declared > size:
        raise truncated(f"it has {size:,} bytes of at least {declared:,}")


def truncated(evidence: str) -> VideoError:
    return VideoError("truncated", f"{evidence}; download or copy it again")


def _read(file: IO[bytes], position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _mp4_length(file: IO[bytes], size: int) -> int:
    position, kinds = 0, []
    while position + 8 <= size and len(kinds) < MAX_BOXES:
        length, kind, wide = struct.unpack(">I4sQ", _read(file, position, 16).ljust(16, b"\xff"))
        length = {0: size - position, 1: wide}.get(length, length)
        if length < 8 or (position + length > size and kind not in FIRST_MP4_BOXES | {b"moof"}):
            return position  # Cameras append data of their own, which is no box.
        position += length
        kinds.append(kind)
    if position <= size and not {b"moov", b"meta"} & set(kinds):
        raise truncated("it ends before its index (the moov box)")
    return position


def _riff_length(file: IO[bytes], size: int) -> int:
    position = 0
    while position < size and (header := _read(file, position, 8)).startswith(b"RIFF"):
        length = int.from_bytes(header[4:], "little")
        if length == 0xFFFFFFFF:  # Written to a pipe, so the length was never filled in.
            break
        position += 8 + length
    return position


def _matroska_length(head: bytes) -> int:
    before, found, rest = head.partition(MATROSKA_SEGMENT)
    if not rest:
        return 0
    width = 9 - rest[0].bit_length()
    unknown = (1 << 7 * width) - 1  # Live recordings leave the length at all ones.
    length = int.from_bytes(rest[:width]) & unknown
    return 0 if length == unknown else len(before + found) + width + length


def _transport_stream_length(head: bytes, size: int) -> int:
    """These declare no length, but come in whole packets that each start with a G."""
    for packet, offset in (188, 0), (192, 4):
        if head[offset::packet][:5] == b"GGGGG":
            return size + -size % packet
    return 0
