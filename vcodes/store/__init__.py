"""Zarr segments behind a commit log. `docs/format.md` specifies the files."""

from vcodes.store.handle import Store
from vcodes.store.opening import as_store, create_store, open_store

__all__ = ["Store", "as_store", "create_store", "open_store"]
