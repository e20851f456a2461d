"""Pixels to codes and back."""

from vcodes.compressors.base import Compressor
from vcodes.compressors.registry import load_compressor, new_compressor, save_compressor

__all__ = ["Compressor", "load_compressor", "new_compressor", "save_compressor"]
