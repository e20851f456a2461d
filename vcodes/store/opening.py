"""Finding, opening and making stores."""

import os
from typing import TYPE_CHECKING

from vcodes.errors import InputError
from vcodes.recipe import ClipSettings, Location, validated
from vcodes.store.blobs import write_blob
from vcodes.store.files import Files, fresh_name
from vcodes.store.handle import Store
from vcodes.store.log import Log, create_first_commit, newest_commit, prepare_folder
from vcodes.store.state import State
from vcodes.store.versions import Version, pack

if TYPE_CHECKING:
    from vcodes.compressors import Compressor


def store_files(url: "Location | Store | None") -> Files:
    if isinstance(url, Store):
        return url.files
    return Files(url or os.environ.get("VCODES_STORE") or "codes.zarr")


def open_store(url: Location | None = None, commit: int | None = None) -> Store:
    """Open a store at its newest commit, or an earlier one.

    `url` is a folder or any fsspec URL, by default `$VCODES_STORE` or else `codes.zarr`.
    """
    return Store(Log.open(store_files(url), commit))


def as_store(store: Location | Store | None) -> Store:
    return store if isinstance(store, Store) else open_store(store)


def find_store(store: Location | Store | None) -> Store | None:
    """The store at its newest commit, or None if there is none yet."""
    if isinstance(store, Store):
        store.log.catch_up()
        return store
    return open_store(store) if newest_commit(store_files(store)) else None


def create_store(
    url: Location | None,
    compressor: "Compressor",
    *,
    size: int = 224,
    frames: int = 32,
    fps: float = 25,
    version: str = "v1",
) -> Store:
    """Make an empty store whose first version is `compressor`."""
    settings = validated(ClipSettings, {"size": size, "frames": frames, "fps": fps}, "the clips")
    record, weights = pack(version, compressor, settings)
    store = found_store(store_files(url), settings, record, weights)
    if (
        store.state.versions.get(version, record).hash != record.hash
        or version not in store.versions
    ):
        raise InputError(f"{store.url} is already a store. Open it, or choose another folder.")
    return store


def found_store(files: Files, settings: ClipSettings, version: Version, weights: bytes) -> Store:
    """Make a store, or adopt that of a rival who came first with the same clip settings."""
    if not newest_commit(files):
        prepare_folder(files)
        blob = write_blob(files, "weights", weights)
        state = State(
            id=fresh_name(),
            settings=settings,
            commit=1,
            changed=1,
            version=version.name,
            versions={version.name: version.model_copy(update={"weights": blob, "adopted": True})},
        )
        create_first_commit(files, state)
    store = Store(Log.open(files))
    require_settings(store, settings)
    return store


def require_settings(store: Store, settings: ClipSettings) -> None:
    if store.settings != settings:
        raise InputError(
            f"{store.url} holds clips of {store.settings}, not {settings}. "
            "Leave out --size, --frames and --fps, or name another --store."
        )
