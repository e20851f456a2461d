"""Builds compressors from recipes and from stored weights. Neither runs code from a file."""

import os
from importlib.metadata import entry_points
from typing import Any

import safetensors.torch
import torch

from vcodes.compressors.base import Compressor
from vcodes.compressors.features import FeatureCodec
from vcodes.compressors.tokens import ImportedTokens
from vcodes.compressors.tubes import TubeCodec
from vcodes.compressors.vqvae import VQVAE
from vcodes.errors import InputError
from vcodes.recipe import ClipSettings, Location, read_recipe, validated

PLUG_INS = "vcodes.compressors"
BUILT_IN: dict[str, type[Compressor]] = {
    kind.architecture: kind for kind in (TubeCodec, VQVAE, FeatureCodec, ImportedTokens)
}


def new_compressor(recipe: Location, clips: ClipSettings, seed: int = 0) -> Compressor:
    """An unfitted compressor from a shipped recipe, a TOML file or the name of a plug-in."""
    if os.fspath(recipe) in entry_points(group=PLUG_INS).names:
        config: dict[str, Any] = {"architecture": os.fspath(recipe)}
    else:
        config = read_recipe("compressors", recipe)
        config.pop("description", None)
    return _build(config, clips, f"compressor recipe {os.fspath(recipe)}", seed)


def save_compressor(compressor: Compressor) -> tuple[dict[str, Any], bytes]:
    if not isinstance(compressor, Compressor):
        raise InputError(f"expected a vcodes.Compressor, not a {type(compressor).__name__}")
    registered = _architecture(compressor.architecture, type(compressor).__name__)
    if type(compressor) is not registered:
        raise InputError(
            f"{type(compressor).__name__} calls itself {compressor.architecture!r}, which a store "
            f"would open as {registered.__name__}. Give it a name and an entry point of its own."
        )
    tensors = {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in compressor.state_dict().items()
    }
    for name, tensor in tensors.items():
        if tensor.isnan().any():
            raise InputError(f"the weights {name} hold NaN: training has diverged")
    return compressor.description(), safetensors.torch.save(tensors)


def load_compressor(config: dict[str, Any], weights: bytes, clips: ClipSettings) -> Compressor:
    compressor = _build(config, clips, "the stored compressor", seed=None)
    try:
        tensors = safetensors.torch.load(weights)
        if (mirror := tensors.get("augmenter.mirror.bias")) is not None:
            compressor.add_augmenter(len(mirror))
        compressor.load_state_dict(tensors)
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"the weights do not fit the architecture {compressor.architecture!r} for clips of "
            f"{clips}: {error}"
        ) from None
    return compressor.eval()


def _architecture(name: str, origin: str) -> type[Compressor]:
    if built_in := BUILT_IN.get(name.strip().lower()):
        return built_in
    installed = entry_points(group=PLUG_INS)
    if name not in installed.names:
        raise InputError(
            f"{origin} has the architecture {name!r}, which is not one of "
            f"{', '.join([*BUILT_IN, *installed.names])}. Install the package that has it as an "
            f"entry point of the group {PLUG_INS}."
        )
    kind = installed[name].load()
    if not (isinstance(kind, type) and issubclass(kind, Compressor)) or kind.architecture != name:
        raise InputError(
            f"the entry point {name!r} must be a subclass of vcodes.Compressor with "
            f"architecture = {name!r}"
        )
    return kind


def _build(
    config: dict[str, Any], clips: ClipSettings, origin: str, seed: int | None
) -> Compressor:
    """Without a `seed`, stored weights are to follow."""
    options = dict(config)
    kind = _architecture(str(options.pop("architecture", None)), origin)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed or 0)
        make = kind if seed is None else kind.start
        return make(validated(kind.Config, options, origin), clips).eval()
