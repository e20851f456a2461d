"""Decoded frames, and turning one into the square of RGB that a player would show."""

import struct
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc

from vcodes.errors import VideoError
from vcodes.video.clips import Crop
from vcodes.video.filters import FilterChain
from vcodes.video.hdr import HDR_TRANSFERS, ToneMapper

MAX_SIDE = 16384
MAX_PIXELS = 8192 * 8192
YCGCO, LAST_LINEAR_MATRIX = 8, 9
HALF_CHROMA = ("yuv420", "yuvj420", "yuv422", "yuvj422")


class Picture(NamedTuple):
    """What is on screen from `time` on. A reader's last picture has no frame: it marks the end."""

    time: float
    frame: av.VideoFrame | None
    pixel_aspect: float = 1.0


def refuse_too_large(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise VideoError(
            "too large",
            f"its frames are {width}×{height}, past the limit of {MAX_PIXELS:,} pixels "
            f"and {MAX_SIDE:,} a side; scale it down first",
        )


class Scaler:
    """Crops, scales, converts and turns frames, whose size or format may change midway."""

    def __init__(self, size: int, crop: Crop) -> None:
        self._size, self._crop = size, crop
        self._traits: tuple[object, ...] = ()

    def __call__(self, frame: av.VideoFrame, pixel_aspect: float) -> np.ndarray:
        """uint8 RGB of shape (size, size, 3)."""
        traits = (
            *(frame.width, frame.height, frame.format.name, frame.rotation, pixel_aspect),
            *(frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries),
        )
        if traits != self._traits:
            refuse_too_large(frame.width, frame.height)
            if frame.colorspace > LAST_LINEAR_MATRIX or frame.colorspace == YCGCO:
                raise VideoError(
                    "unreadable",
                    f"FFmpeg cannot convert its colour matrix, number {frame.colorspace} of "
                    "H.273; re-encode it as BT.709",
                )
            hdr = frame.color_trc in HDR_TRANSFERS
            filters = [
                _square(frame, pixel_aspect, self._crop),
                *_to_rgb(frame, self._size, "rgb48le" if hdr else "rgb24"),
                *_upright(frame),
                *(["hflip"] if self._crop.mirror else []),
            ]
            self._filters = FilterChain(frame, filters)
            self._tone_map = ToneMapper(frame, self._size) if hdr else None
            self._traits = traits
        # The scaler converts neither of these, but refuses tags that it does not know.
        frame.color_trc, frame.color_primaries = ColorTrc.UNSPECIFIED, ColorPrimaries.UNSPECIFIED
        pixels = self._filters(frame)
        return self._tone_map(pixels) if self._tone_map else pixels


def _square(frame: av.VideoFrame, pixel_aspect: float, crop: Crop) -> str:
    # The centre square is the same however the picture is turned, so cropping comes first, where it
    # spares the scaler work, and turning last, where the picture is small.
    width = max(1, round(crop.side * min(frame.width, frame.height / pixel_aspect)))
    height = max(1, round(crop.side * min(frame.height, frame.width * pixel_aspect)))
    return f"crop={width}:{height}:(iw-ow)*{crop.across:f}:(ih-oh)*{crop.down:f}:exact=1"


def _to_rgb(frame: av.VideoFrame, size: int, rgb: str) -> list[str]:
    # FFmpeg widens its bilinear kernel with the reduction, so fine detail does not alias.
    scale = f"scale={size}:{size}:in_chroma_loc=center:out_chroma_loc=center:flags=bilinear"
    if rgb == "rgb24" and frame.format.name.startswith(HALF_CHROMA) and size % 2 == 0:
        # Its vector code converts only unscaled pictures: two steps are up to 3 times faster.
        return [scale, "format=yuv422p", "scale", f"format={rgb}"]
    return [f"{scale}+full_chroma_int+accurate_rnd", f"format={rgb}"]


def _upright(frame: av.VideoFrame) -> list[str]:
    """The quarter turns and mirrorings that the frame's display matrix asks for."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return []
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    sideways = abs(b) > abs(a)
    across, down = (c, b) if sideways else (a, d)
    steps = {"transpose=cclock_flip": sideways, "hflip": across < 0, "vflip": down < 0}
    return [step for step, needed in steps.items() if needed]
