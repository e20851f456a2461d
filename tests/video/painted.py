"""Videos whose every frame shows its own number, and a plain model of how they should be cut."""

from bisect import bisect_right
from fractions import Fraction

import av
import numpy as np

from vcodes.recipe import ClipSettings
from vcodes.video import Source, Span, cut

SIZE = 16
SETTINGS = ClipSettings(size=SIZE, frames=8, fps=25)


def paint(number, side=32):
    """A 4×4 board of bits. They are faint, so that encoders predict one frame from another."""
    bits = (number >> np.arange(16) & 1).reshape(4, 4)
    board = np.kron(108 + 40 * bits, np.ones((side // 4, side // 4)))
    return np.dstack([board] * 3).astype(np.uint8)


def number_on(frame):
    centres = np.arange(1, 8, 2) * len(frame) // 8
    bits = frame[centres][:, centres, 1].ravel() > 128
    return int(bits @ (1 << np.arange(16)))


def write(path, times, codec="libx264", rate=25, first=0, options=None, muxer=None, alter=None):
    """Write frame `first + n` at `times[n]` seconds. `alter` may change each packet."""
    with av.open(str(path), "w", container_options=muxer) as container:
        stream = container.add_stream(codec, rate, options or {})
        context = stream.codec_context
        context.width = context.height = 32
        context.pix_fmt, context.thread_count = "yuv420p", 1
        regular = all(time == Fraction(n) / rate for n, time in enumerate(times))
        context.time_base = tick = 1 / Fraction(rate) if regular else Fraction(1, 1000)
        packets = []
        for number, time in enumerate(times, first):
            frame = av.VideoFrame.from_ndarray(paint(number), "rgb24")
            frame.pts, frame.time_base = round(time / tick), tick
            packets += stream.encode(frame)
        for packet in packets + stream.encode(None):
            packet.duration = round(1 / Fraction(rate) / tick)
            if alter:
                alter(packet)
            container.mux(packet)
    return str(path)


def steady(count, rate=25):
    return [Fraction(number) / rate for number in range(count)]


def image_bytes(pixels, codec="mjpeg"):
    context = av.CodecContext.create(codec, "w")
    context.height, context.width = pixels.shape[:2]
    context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "rgb24"
    context.time_base = Fraction(1, 25)
    packets = context.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")) + context.encode(None)
    return bytes(packets[0])


def real_frames(url, settings=SETTINGS, span=None, frame_rate=None):
    clips = cut(Source(str(url), (span or Span(),), frame_rate), settings)
    return [frame for clip in clips for frame in clip.pixels[: clip.frames]]


def numbers(url, **keywords):
    return [number_on(frame) for frame in real_frames(url, **keywords)]


def on_screen(times, end, span, fps):
    """The number of the frame on screen at each sample of `span`."""
    shown = []
    while True:
        time = span.start + len(shown) / fps
        if time + 0.0009 >= end or (shown and span.stop is not None and time >= span.stop - 1e-9):
            return shown
        shown.append(bisect_right(times, time + 0.0009) - 1)
