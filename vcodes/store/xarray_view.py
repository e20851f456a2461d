"""A store as a lazy xarray Dataset, and the `engine="vcodes"` backend."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from vcodes.errors import InputError
from vcodes.wording import several

if TYPE_CHECKING:  # xarray imports every backend, so this module keeps its own imports light
    from vcodes.store.handle import Store
    from vcodes.store.versions import Version


class CodeArray(BackendArray):
    def __init__(self, store: "Store", ids: np.ndarray, version: "Version") -> None:
        self.store, self.ids = store, ids
        self.shape = (len(ids), *version.code_shape)
        self.dtype = np.dtype(version.dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._read
        )

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        ids = self.ids[key[0]]
        codes = self.store.codes(ids).reshape(*np.shape(ids), *self.shape[1:])
        for axis, part in reversed(list(enumerate(key[1:], start=np.ndim(ids)))):
            codes = codes[(slice(None),) * axis + (part,)]
        return codes


class ClipIndex(xr.Index):
    """Selects clips by any columns at once, by value, list or slice.

    pandas' indexes take one column at a time, and no list where values repeat.
    """

    def __init__(self, columns: Mapping[Any, np.ndarray], names: Mapping[str, list[str]]) -> None:
        self.columns, self.names = columns, names

    @classmethod
    def from_variables(cls, variables: Mapping[Any, xr.Variable], *, options: Any) -> Self:
        return cls({name: variable.values for name, variable in variables.items()}, options)

    def create_variables(
        self, variables: Mapping[Any, xr.Variable] | None = None
    ) -> dict[Hashable, xr.Variable]:
        return {name: _column(values) for name, values in self.columns.items()}

    def isel(self, indexers: Mapping[Any, Any]) -> Self | None:
        rows = indexers["clip"]
        if not isinstance(rows, slice) and (np.ndim(rows) != 1 or _has_other_dimension(rows)):
            return None
        rows = rows if isinstance(rows, slice) else np.asarray(rows)
        return type(self)({name: values[rows] for name, values in self.columns.items()}, self.names)

    def sel(self, labels: dict[Any, Any], **_: Any) -> indexing.IndexSelResult:
        chosen = np.ones(len(self.columns["clip_id"]), bool)
        for name, wanted in labels.items():
            column = pd.Series(self.columns[name])
            if isinstance(wanted, slice):
                chosen &= True if wanted.start is None else (column >= wanted.start).to_numpy()
                chosen &= True if wanted.stop is None else (column <= wanted.stop).to_numpy()
            elif (matches := column.isin(self._values(name, wanted)).to_numpy()).any():
                chosen &= matches
            else:
                raise KeyError(f"no clip has {name}={wanted!r}")
        return indexing.IndexSelResult({"clip": np.flatnonzero(chosen)})

    def _values(self, column: str, wanted: Any) -> list[Any]:
        """Labels and tasks may be given by name."""
        names = self.names.get(column, [])
        values = np.ravel(np.asarray(wanted, object)).tolist()
        return [names.index(value) if value in names else value for value in values]

    def equals(self, other: xr.Index, **_: Any) -> bool:
        return isinstance(other, ClipIndex) and np.array_equal(
            self.columns["clip_id"], other.columns["clip_id"]
        )


def to_dataset(
    store: "Store", version: str | None = None, dropped: Iterable[str] = ()
) -> xr.Dataset:
    from copy import copy

    from vcodes.store.segments import DIMENSIONS

    store = type(store)(copy(store.log))  # the view stays at this commit when the handle moves
    table = store.table()
    if version is not None:
        table = table[table["version"] == store.version_record(version).name]
    records = [store.version_record(name) for name in table["version"].unique()]
    if len({(record.code_shape, record.dtype) for record in records}) > 1:
        raise InputError("the store's versions differ in code shape; pass version= to pick one")
    record = records[0] if records else store.version_record(version)
    codes = indexing.LazilyIndexedArray(CodeArray(store, table["clip_id"].to_numpy(), record))
    columns = {
        f"{name}_" if name in DIMENSIONS else name: _column(table[name].to_numpy())
        for name in table
    }
    attributes = {"commit": store.commit, **store.settings.model_dump()}
    dataset = xr.Dataset({"codes": xr.Variable(DIMENSIONS, codes)}, columns, attributes)
    dataset = dataset.drop_vars(set(dropped) - {"clip_id"}, errors="ignore")
    return dataset.set_xindex(
        list(dataset.coords), ClipIndex, label=store.classes, task=store.tasks
    )


class VcodesBackend(BackendEntrypoint):
    description = "A vcodes store of video codes"
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "version")

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        version: str | None = None,
    ) -> xr.Dataset:
        from vcodes.store.opening import open_store

        return to_dataset(open_store(filename_or_obj), version, several(drop_variables))


def _column(values: np.ndarray) -> xr.Variable:
    return xr.Variable("clip", values, fastpath=True)  # or else it searches text for dates


def _has_other_dimension(rows: Any) -> bool:
    return getattr(rows, "dims", ("clip",)) != ("clip",)
