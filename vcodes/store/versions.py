"""A version: a name bound for good to one compressor's weights, architecture and clip settings."""

import json
from hashlib import sha256
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import PositiveInt, StringConstraints

from vcodes.errors import DamageError, InputError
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
    probe: tuple[float, ...] = ()  # for a plug-in: what its code made of a fixed code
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
    from vcodes.compressors import load_compressor, save_compressor
    from vcodes.compressors.probe import take_probe
    from vcodes.compressors.registry import BUILT_IN

    config, weights = save_compressor(compressor)
    # Built again as a reader will build it, so that nothing is stored that cannot be opened.
    stored = load_compressor(config, weights, settings)
    if stored.code_shape(settings) != compressor.code_shape(settings) or not all(
        buffer.shape == compressor.get_buffer(name).shape for name, buffer in stored.named_buffers()
    ):
        raise InputError(f"the compressor was made for clips of {compressor.clips}, not {settings}")
    record = {
        "name": name,
        "hash": _hash(config, weights, settings),
        "config": config,
        "code_shape": compressor.code_shape(settings),
        "dtype": compressor.code_dtype.name,
        "vocabulary": compressor.vocabulary,
        "probe": () if stored.architecture in BUILT_IN else take_probe(stored),
        "parent": parent,
        "trained_on": trained_on or {},
    }
    return validated(Version, record, f"version {name!r}"), weights


def unpack(version: Version, weights: bytes, settings: ClipSettings) -> "Compressor":
    from vcodes.compressors import load_compressor
    from vcodes.compressors.probe import require_probe

    if _hash(version.config, weights, settings) != version.hash:
        raise DamageError(f"the weights of {version.name} are not those that it is bound to")
    compressor = load_compressor(version.config, weights, settings)
    if version.probe:
        require_probe(compressor, version.probe, version.name)
    return compressor


def _hash(config: dict[str, Any], weights: bytes, settings: ClipSettings) -> str:
    clip = [settings.size, settings.frames, float(settings.fps)]
    bound = [config, clip, sha256(weights).hexdigest()]
    return sha256(json.dumps(bound, sort_keys=True).encode()).hexdigest()
