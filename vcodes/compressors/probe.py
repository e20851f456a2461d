"""Shows when a plug-in's code has changed so that it would decode stored codes differently."""

from hashlib import shake_128
from math import prod

import numpy as np
import torch

from vcodes.compressors.base import Compressor
from vcodes.errors import InputError

_VALUES = 128
_TOLERANCE = 0.5  # grey levels, as a root mean square: room for another machine's arithmetic


@torch.no_grad()
def take_probe(compressor: Compressor) -> tuple[float, ...]:
    """Fixed pixels of the decoding of a fixed code, before clamping could hide a change."""
    shape = compressor.code_shape(compressor.clips)
    codes = _fixed_numbers(b"codes", prod(shape), compressor.vocabulary).view(1, *shape)
    pixels = compressor._decode(codes.to(compressor.device)).flatten().float().cpu()
    chosen = pixels[_fixed_numbers(b"pixels", _VALUES, len(pixels))]
    return tuple(round(value, 2) for value in chosen.nan_to_num().tolist())


def require_probe(compressor: Compressor, stored: tuple[float, ...], version: str) -> None:
    difference = np.sqrt(np.mean(np.subtract(take_probe(compressor), stored) ** 2))
    if difference > _TOLERANCE:
        raise InputError(
            f"the installed plug-in {compressor.architecture!r} decodes the codes of {version} "
            f"differently from the code that stored them, by {difference:.1f} grey levels. Install "
            "its earlier release; give changed code a new name, and refresh to it."
        )


def _fixed_numbers(label: bytes, count: int, limit: int) -> torch.Tensor:
    # From a hash, since no library promises its random numbers for ever.
    numbers = np.frombuffer(shake_128(label).digest(8 * count), "<u8") % np.uint64(limit)
    return torch.from_numpy(numbers.astype(np.int64))
