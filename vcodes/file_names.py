"""What both the dataset recipes and the decoders read from a file's name."""

import re

IMAGE_SUFFIXES = frozenset({"bmp", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp"})


def suffix(path: str) -> str:
    _, dot, ending = path.rpartition(".")
    return ending.lower() if dot and "/" not in ending else ""


def natural_order(name: str) -> tuple[str, str]:
    """A sort key that puts frame_2 before frame_10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.lower()), name
