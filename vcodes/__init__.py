"""Datasets of compressed video codes: encode, refresh, shard, load."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vcodes.errors import ConflictError, DamageError, InputError, VcodesError, VideoError

if TYPE_CHECKING:
    from vcodes.compressors import Compressor
    from vcodes.compressors.augmenter import Views
    from vcodes.continual.code_buffer import CodeBuffer
    from vcodes.continual.learn import learn
    from vcodes.continual.method import Method
    from vcodes.jobs.encode import encode
    from vcodes.jobs.importing import import_tokens
    from vcodes.jobs.refresh import refresh
    from vcodes.jobs.train import train
    from vcodes.shards.evaluator import Evaluator
    from vcodes.shards.loader import load
    from vcodes.shards.writer import shard
    from vcodes.store import Store
    from vcodes.store import create_store as create
    from vcodes.store import open_store as open
    from vcodes.video import read_clips

# Imported on first use, so that `import vcodes` does not wait for torch.
_LAZY = {
    "CodeBuffer": "continual.code_buffer:CodeBuffer",
    "Compressor": "compressors:Compressor",
    "Evaluator": "shards.evaluator:Evaluator",
    "Method": "continual.method:Method",
    "Store": "store:Store",
    "Views": "compressors.augmenter:Views",
    "create": "store:create_store",
    "encode": "jobs.encode:encode",
    "import_tokens": "jobs.importing:import_tokens",
    "learn": "continual.learn:learn",
    "load": "shards.loader:load",
    "open": "store:open_store",
    "read_clips": "video:read_clips",
    "refresh": "jobs.refresh:refresh",
    "shard": "shards.writer:shard",
    "train": "jobs.train:train",
}

__all__ = [
    "CodeBuffer",
    "Compressor",
    "ConflictError",
    "DamageError",
    "Evaluator",
    "InputError",
    "Method",
    "Store",
    "VcodesError",
    "VideoError",
    "Views",
    "create",
    "encode",
    "import_tokens",
    "learn",
    "load",
    "open",
    "read_clips",
    "refresh",
    "shard",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'vcodes' has no attribute {name!r}")
    module, _, attribute = _LAZY[name].partition(":")
    return getattr(import_module(f"vcodes.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
