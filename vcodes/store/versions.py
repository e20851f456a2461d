"""A version: a name bound for good to one compressor's weights, architecture and clip settings."""

import json
from hashlib import sha256
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import PositiveInt, StringConstraints

from vcodes.errors import DamageError
from vcodes.recipe import ClipSettings, Settings, validated
from vcodes.store.blobs import Blob

if TYPE_CHECKING:
    from vcodes.compressors import Compressor

VersionName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
_ITEM_BYTES = {"uint8": 1, "uint16": 2, "uint32": 4}


class Version(Settings):
    name: VersionName
    hash: str
    config: dict[str, Any]
    code_shape: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    dtype: Literal["uint8", "uint16", "uint32"]
    vocabulary: PositiveInt
    parent: VersionName | None = None
    trained_on: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    weights: Blob | None = None  # None once gc has freed them
    adopted: bool = False  # it has been the current version, or the target of a refresh

    @property
    def code_bytes(self) -> int:
        return prod(self.code_shape) * _ITEM_BYTES[self.dtype]


def pack(
    name: str,
    compressor: "Compressor",
    settings: ClipSettings,
    parent: str | None = None,
    trained_on: dict[str, Any] | None = None,
) -> tuple[Version, bytes]:
    """Describe a compressor as a version, and serialise its weights."""
    from vcodes.compressors import save_compressor

    config, weights = save_compressor(compressor)
    record = {
        "name": name,
        "hash": _hash(config, weights, settings),
        "config": config,
        "code_shape": compressor.code_shape(settings),
        "dtype": compressor.code_dtype.name,
        "vocabulary": compressor.vocabulary,
        "parent": parent,
        "trained_on": trained_on or {},
    }
    return validated(Version, record, f"version {name!r}"), weights


def unpack(version: Version, weights: bytes, settings: ClipSettings) -> "Compressor":
    from vcodes.compressors import load_compressor

    if _hash(version.config, weights, settings) != version.hash:
        raise DamageError(f"the weights of {version.name} are not those that it is bound to")
    return load_compressor(version.config, weights, settings)


def _hash(config: dict[str, Any], weights: bytes, settings: ClipSettings) -> str:
    clip = [settings.size, settings.frames, float(settings.fps)]
    bound = [config, clip, sha256(weights).hexdigest()]
    return sha256(json.dumps(bound, sort_keys=True).encode()).hexdigest()
