"""Writing frames as a video that any player opens."""

from collections.abc import Iterable
from fractions import Fraction
from io import BytesIO
from itertools import chain
from os import PathLike
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from vcodes.errors import InputError

SMPTE170M = 6  # FFmpeg's tag for the BT.601 matrix.
REPEATABLE = {"x264-params": "cpu-independent=1"}  # With AVX-512, it varies from run to run.


def write_video(
    path: str | PathLike[str] | BytesIO, frames: Iterable[np.ndarray], fps: float
) -> None:
    """Write uint8 RGB frames of shape (H, W, 3) as an H.264 MP4, one at a time."""
    if not 0.001 <= fps <= 1000:
        raise InputError(f"fps is {fps}; give frames a second, from 0.001 to 1000")
    frames = iter(frames)
    first = next(frames, None)
    if first is None:
        raise InputError(f"there are no frames to write to {path}; give at least one")
    shape, convert = (*first.shape[:2], 3), VideoReformatter()
    with av.open(path if isinstance(path, BytesIO) else Path(path), "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264",
            Fraction(fps).limit_denominator(1001),
            {"crf": "18", "preset": "veryfast"} | REPEATABLE,
        )
        codec = stream.codec_context
        codec.thread_count = 1  # x264's output varies with its threads.
        codec.colorspace, codec.color_range = SMPTE170M, ColorRange.MPEG
        for number, pixels in enumerate(chain([first], frames)):
            if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape != shape:
                raise InputError(
                    f"frame {number} is {pixels.dtype} {pixels.shape}; "
                    "give uint8 frames that all have one shape (H, W, 3)"
                )
            if number == 0:
                codec.height, codec.width = height, width = shape[:2]
                # Halved colour planes need even sides.
                codec.pix_fmt = "yuv444p" if height % 2 or width % 2 else "yuv420p"
            frame = convert.reformat(
                av.VideoFrame.from_ndarray(pixels, "rgb24"),
                format=codec.pix_fmt,
                dst_colorspace=Colorspace.ITU601,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def mp4_bytes(frames: Iterable[np.ndarray], fps: float) -> bytes:
    write_video(data := BytesIO(), frames, fps)
    return data.getvalue()
