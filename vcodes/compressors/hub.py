"""Pretrained backbones from the Hugging Face hub or a folder, as JSON and safetensors only."""

import json
import re
from pathlib import Path

import safetensors.torch
from torch import Tensor

from vcodes.compressors.backbones import Dinov2Shape, ResNetShape
from vcodes.errors import InputError, missing_extra
from vcodes.recipe import validated

_SHAPES: dict[str, type[ResNetShape | Dinov2Shape]] = {"resnet": ResNetShape, "dinov2": Dinov2Shape}
_UNUSED = re.compile(r"classifier\.|.*mask_token")
_RENAMED = [
    (r"^(resnet|dinov2)\.", ""),
    (r"embedder\.embedder", "stem.0"),
    (r"convolution", "0"),
    (r"normalization", "1"),
    (r"embeddings\.patch_embeddings\.projection", "stem"),
    (r"embeddings\.position_embeddings", "positions"),
    (r"^embeddings\.|attention\.(attention|output)\.|mlp\.", ""),
    (r"encoder\.layer", "blocks"),
    (r"layer_(scale\d)\.lambda1", r"\1"),
    (r"^layernorm", "norm"),
]


def read_pretrained(name: str) -> tuple[ResNetShape | Dinov2Shape, dict[str, Tensor]]:
    """The shape of a model, and its weights under the names of `backbones`."""
    try:
        config = json.loads(_file(name, "config.json").read_bytes())
        if (kind := _SHAPES.get(config.get("model_type"))) is None:
            raise InputError(f"it is a {config.get('model_type')}, not one of {', '.join(_SHAPES)}")
        shape = validated(kind, {k: v for k, v in config.items() if k in kind.model_fields}, name)
        weights = safetensors.torch.load_file(_file(name, "model.safetensors"))
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot load the backbone {name}: {error}") from None
    return shape, {_our_name(k, shape): v for k, v in weights.items() if not _UNUSED.match(k)}


def _file(name: str, file: str) -> Path:
    if Path(name).is_dir():
        return Path(name, file)
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise missing_extra("hub", "it is no folder, and the hub") from None
    return Path(hf_hub_download(name, file))


def _our_name(name: str, shape: ResNetShape | Dinov2Shape) -> str:
    for pattern, replacement in _RENAMED:
        name = re.sub(pattern, replacement, name)
    block = re.match(r"encoder\.stages\.(\d+)\.layers\.(\d+)", name)
    if block and isinstance(shape, ResNetShape):
        return f"blocks.{sum(shape.depths[: int(block[1])]) + int(block[2])}{name[block.end() :]}"
    return name
