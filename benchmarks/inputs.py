"""Inputs that no default was chosen on, made from real footage or from seeded noise."""

import shutil
from fractions import Fraction
from itertools import islice

import av
import numpy as np

from vcodes.recipe import ClipSettings
from vcodes.video import write_video

LOOP_FRAMES = 480
CLASSES = 4
VIDEO_SETTINGS = {
    "few": ClipSettings(size=160, frames=16, fps=12.5),
    "short": ClipSettings(size=96, frames=16),
    "long": ClipSettings(size=160, frames=16, fps=12.5),
}
TOKEN_FILES = {"small": 8, "large": 5000}
TOKENS = (100, 3, 5, 7, 1)  # clips in a file, and a code
VOCABULARY = 70_000


def looped_video(footage, path, seconds, size, rate, b_frames=3):
    """Encode one loop, then repeat its packets."""
    if path.exists():
        return path
    with av.open(footage) as source, av.open(path, "w") as video:
        options = {"preset": "veryfast", "crf": "20", "g": "120", "bf": str(b_frames)}
        stream = video.add_stream("libx264", rate, options)
        stream.codec_context.width, stream.codec_context.height = size
        stream.codec_context.thread_type = "FRAME"
        loop = []
        for number, frame in enumerate(islice(source.decode(video=0), LOOP_FRAMES)):
            frame.pts, frame.time_base, frame.pict_type = number, 1 / rate, 0
            loop += stream.encode(frame)
        loop += stream.encode(None)
        for first in range(0, round(seconds * rate), LOOP_FRAMES):
            for packet in loop:
                copy = av.Packet(bytes(packet))
                copy.pts, copy.dts, copy.duration = first + packet.pts, first + packet.dts, 1
                copy.time_base, copy.is_keyframe = 1 / rate, packet.is_keyframe
                copy.stream = stream
                video.mux(copy)
    return path


def place(root, number, suffix):
    """Where a file lies in a `folder` dataset. About a fifth are in the split test."""
    split = "test" if number % 5 == 4 else "train"
    folder = root / split / f"class{number % CLASSES}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{number}{suffix}"


def make_videos(name, data, root):
    mosaic = data / "ek100/mosaic_1080p.mp4"
    if name == "few":
        for number, path in enumerate(sorted(data.glob("kinetics/*.mp4"))):
            shutil.copy(path, place(root, number, ".mp4"))
    elif name == "long":
        looped_video(mosaic, place(root, 0, ".mp4"), 1200, (640, 360), Fraction(30))
    else:
        with av.open(mosaic) as source:
            frames = islice(source.decode(video=0), 0, 400, 2)
            frames = np.stack([f.to_ndarray(width=960, height=540, format="rgb24") for f in frames])
        for number in range(2000):
            first, top, left = np.random.default_rng(number).integers([170, 396, 704])
            part = frames[first : first + 30, top : top + 144, left : left + 256]
            write_video(place(root, number, ".mp4"), np.ascontiguousarray(part), 25)


def make_tokens(name, root):
    for number in range(TOKEN_FILES[name]):
        tokens = np.random.default_rng(number).integers(VOCABULARY, size=TOKENS, dtype=np.uint32)
        np.save(place(root, number, ".npy"), tokens)
