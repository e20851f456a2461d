"""From rows and the bytes of their codes to a batch of tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from vcodes.shards.catalog import Catalog

Batch = dict[str, Any]
INDEXED = ("label", "task", "clip_id")


class Collator:
    def __init__(self, catalog: Catalog, columns: Sequence[str]) -> None:
        self._catalog = catalog
        extra = [
            name for name in dict.fromkeys(columns) if name not in (*INDEXED, "codes", "valid")
        ]
        table = catalog.table(extra) if extra else pa.table({})
        self._columns = {name: _by_row(table[name]) for name in extra}

    def __call__(self, rows: np.ndarray, valid: np.ndarray, data: np.ndarray) -> Batch:
        version = self._catalog.version
        codes = data.view(version.dtype).reshape(*rows.shape, *version.code_shape)
        records = self._catalog.records.take(rows)
        arrays = {name: records[name].astype(np.int64) for name in INDEXED}
        batch: Batch = {"codes": codes_tensor(codes)}
        batch |= {name: torch.from_numpy(a) for name, a in (arrays | {"valid": valid}).items()}
        for name, column in self._columns.items():
            if isinstance(column, np.ndarray):
                batch[name] = torch.from_numpy(column[rows])
            elif rows.ndim == 1:
                batch[name] = column.take(rows).to_pylist()
            else:
                values, width = column.take(rows.reshape(-1)).to_pylist(), rows.shape[1]
                batch[name] = [values[at : at + width] for at in range(0, len(values), width)]
        return batch


def codes_tensor(codes: np.ndarray) -> torch.Tensor:
    """Torch does little with wide unsigned types, so those become int32."""
    if codes.dtype != np.uint8:
        codes = codes.view(np.int32) if codes.dtype == np.uint32 else codes.astype(np.int32)
    return torch.from_numpy(codes)


def pinned(device: int, batch: Batch) -> Batch:
    # A new thread starts on GPU 0, where pinning would make a CUDA context for every rank.
    with torch.cuda.device(device):
        return {
            name: value.pin_memory() if isinstance(value, torch.Tensor) else value
            for name, value in batch.items()
        }


def _by_row(column: pa.ChunkedArray) -> np.ndarray | pa.Array:
    """Numbers become tensors. Text, lists, and integers with nulls stay Python values."""
    is_whole = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    if pa.types.is_floating(column.type) or (is_whole and not column.null_count):
        return np.asarray(column)
    if pa.types.is_string(column.type):
        column = column.cast(pa.large_string())
    return column.combine_chunks()
