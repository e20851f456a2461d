"""Builds compressors from recipes and from stored weights. Neither runs code from a file."""

import os
from typing import Any

import safetensors.torch
import torch

from vcodes.compressors.base import Compressor
from vcodes.compressors.tubes import TubeCodec
from vcodes.errors import InputError
from vcodes.recipe import ClipSettings, Location, read_recipe, validated

_ARCHITECTURES: dict[str, type[Compressor]] = {TubeCodec.architecture: TubeCodec}


def new_compressor(recipe: Location, clips: ClipSettings, seed: int = 0) -> Compressor:
    """An unfitted compressor from a shipped recipe or a TOML file."""
    config = read_recipe("compressors", recipe)
    config.pop("description", None)
    return _build(config, clips, f"compressor recipe {os.fspath(recipe)}", seed)


def save_compressor(compressor: Compressor) -> tuple[dict[str, Any], bytes]:
    if not isinstance(compressor, Compressor):
        raise InputError(f"expected a vcodes.Compressor, not a {type(compressor).__name__}")
    tensors = {name: t.detach().cpu().contiguous() for name, t in compressor.state_dict().items()}
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise InputError(f"the weights {name} hold NaN or infinity: training has diverged")
    return compressor.description(), safetensors.torch.save(tensors)


def load_compressor(config: dict[str, Any], weights: bytes, clips: ClipSettings) -> Compressor:
    compressor = _build(config, clips, "the stored compressor", seed=0)
    compressor.load_state_dict(safetensors.torch.load(weights))
    return compressor


def _build(config: dict[str, Any], clips: ClipSettings, origin: str, seed: int) -> Compressor:
    options = dict(config)
    name = str(options.pop("architecture", None))
    if name not in _ARCHITECTURES:
        raise InputError(
            f"{origin}: architecture must be one of {', '.join(_ARCHITECTURES)}, not {name}"
        )
    kind = _ARCHITECTURES[name]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return kind(validated(kind.Config, options, origin), clips).eval()
