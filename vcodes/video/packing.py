"""A few square frames, uint8 `(n, side, side, 3)`, as bytes in memory and back."""

from io import BytesIO

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from vcodes.errors import InputError
from vcodes.video.writing import REPEATABLE

_JPEG_ROWS = 65_500
_START = b"\0\0\1"
_MESSAGE = b"\x06"


def write_jpeg(frames: np.ndarray, quality: int) -> bytes:
    """One picture of all frames, so that there is only one header to pay for."""
    if len(frames) * frames.shape[1] > _JPEG_ROWS:
        raise InputError(f"JPEG holds {_JPEG_ROWS:,} rows, and these frames have more. Use raw.")
    data = BytesIO()
    Image.fromarray(np.concatenate(frames)).save(data, "JPEG", quality=quality, optimize=True)
    return data.getvalue()


def read_jpeg(data: bytes) -> np.ndarray:
    picture = np.asarray(Image.open(BytesIO(data), formats=["JPEG"]))
    return picture.reshape(-1, picture.shape[1], *picture.shape[1:])


def write_h264(frames: np.ndarray, crf: float) -> bytes:
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = frames.shape[1:3]
    encoder.pix_fmt = "yuv444p" if encoder.width % 2 else "yuv420p"
    encoder.framerate, encoder.thread_count = 25, 1
    encoder.options = {"crf": str(crf), "tune": "psnr", "preset": "medium", **REPEATABLE}
    packets, convert = [], VideoReformatter()
    for number, pixels in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame = convert.reformat(frame, format=encoder.pix_fmt, threads=1)
        frame.pts = number
        packets += encoder.encode(frame)
    units = b"".join(map(bytes, packets + encoder.encode(None))).split(_START)
    # x264 writes its settings into a message that no decoder needs.
    return _START.join(unit for unit in units if unit[:1] != _MESSAGE)


def read_h264(data: bytes) -> np.ndarray:
    decoder, convert = av.CodecContext.create("h264", "r"), VideoReformatter()
    decoder.thread_count = 1
    packets = [*decoder.parse(data), *decoder.parse(None), None]
    frames = [frame for packet in packets for frame in decoder.decode(packet)]
    return np.stack([convert.reformat(f, format="rgb24", threads=1).to_ndarray() for f in frames])
