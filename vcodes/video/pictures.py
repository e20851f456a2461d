"""Decoded frames, and turning one into the square of RGB that a player would show."""

import struct
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorTrc

from vcodes.errors import VideoError

MAX_SIDE = 16384
MAX_PIXELS = 8192 * 8192
HDR_TRANSFERS = {ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67}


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

    def __init__(self, size: int) -> None:
        self._size = size
        self._traits: tuple[object, ...] = ()

    def __call__(self, frame: av.VideoFrame, pixel_aspect: float) -> np.ndarray:
        """uint8 RGB of shape (size, size, 3)."""
        traits = (
            *(frame.width, frame.height, frame.format.name, frame.rotation, pixel_aspect),
            *(frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries),
        )
        if traits != self._traits:
            refuse_too_large(frame.width, frame.height)
            self._graph = _build_graph(frame, pixel_aspect, self._size)
            self._traits = traits
        self._graph.vpush(frame)
        return self._graph.vpull().to_ndarray()


def _build_graph(frame: av.VideoFrame, pixel_aspect: float, size: int) -> av.filter.Graph:
    # The centre square is the same square however the picture is turned, so cropping can come
    # first, where it is free, and turning last, where the picture is small.
    width = max(1, min(frame.width, round(frame.height / pixel_aspect)))
    height = max(1, min(frame.height, round(frame.width * pixel_aspect)))
    filters = [
        f"buffer=video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}"
        f":time_base=1/1:colorspace={frame.colorspace}:range={frame.color_range}",
        f"crop={width}:{height}:exact=1",
        *_to_rgb(frame, size),
        *_upright(frame),
        "format=rgb24",
        "buffersink",
    ]
    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(*(graph.add(*text.split("=", 1)) for text in filters)).configure()
    return graph


def _to_rgb(frame: av.VideoFrame, size: int) -> list[str]:
    return [f"scale={size}:{size}:flags=bilinear", "format=rgb24"]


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
