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
JPEG = b"\xff\xd8\xff"
PNG = b"\x89PNG"
MAX_IMAGE_BYTES = 512 << 20
MAX_BOXES = 100_000


def refuse_truncated(file: IO[bytes], size: int) -> None:
    if not size:
        raise VideoError("empty", "it has no bytes; download or copy it again")
    head = _read(file, 0, 1024)
    if head[4:8] in FIRST_MP4_BOXES:
        declared = _mp4_length(file, size)
    elif head.startswith(b"RIFF"):
        declared = _riff_length(file, size)
    elif head.startswith(MATROSKA):
        declared = _matroska_length(head)
    elif head.startswith(b"FLV"):
        declared = _flash_length(file, size)
    elif head.startswith(JPEG):
        declared = _image_length(file, size, _jpeg_scan_start(file), b"\xff\xd9")
    elif head.startswith(PNG):
        declared = _image_length(file, size, 0, b"IEND\xaeB`\x82")
    else:
        declared = _transport_stream_length(head, size)
    file.seek(0)
    if declared > size:
        raise truncated(f"it has {size:,} bytes and needs {declared - size:,} or more besides")


def truncated(evidence: str) -> VideoError:
    return VideoError("truncated", f"{evidence}; download or copy it again")


def _read(file: IO[bytes], position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _mp4_length(file: IO[bytes], size: int) -> int:
    position = 0
    kinds: list[bytes] = []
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


def _flash_length(file: IO[bytes], size: int) -> int:
    """Each tag is followed by its length, so a whole file's last bytes lead to its last tag."""
    length = int.from_bytes(_read(file, max(0, size - 4), 4))
    tag = _read(file, max(0, size - 4 - length), 4)
    return size if int.from_bytes(tag[1:]) + 11 == length else size + 1


def _jpeg_scan_start(file: IO[bytes]) -> int:
    """Where the picture starts. A thumbnail before it has an end marker of its own."""
    position = 2
    while len(segment := _read(file, position, 4)) == 4 and segment[0] == 0xFF:
        if segment[1] in (0xDA, 0xFF):
            break
        position += 2 + int.from_bytes(segment[2:])
    return position


def _image_length(file: IO[bytes], size: int, start: int, end_marker: bytes) -> int:
    if _read(file, max(0, size - len(end_marker)), len(end_marker)) == end_marker:
        return size
    # Phones append other data after the marker.
    return size if end_marker in _read(file, start, MAX_IMAGE_BYTES) else size + 1


def _transport_stream_length(head: bytes, size: int) -> int:
    """These declare no length, but come in whole packets that each start with a G."""
    for packet, offset in (188, 0), (192, 4):
        if head[offset::packet][:5] == b"GGGGG":
            return size + -size % packet
    return 0
