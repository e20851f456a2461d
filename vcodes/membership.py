"""Set operations on millions of ids or names, where NumPy's and pandas' take ten times as long."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa


def among(values: Any, others: Collection[Any]) -> np.ndarray:
    """For each of `values`, whether it is one of `others`."""
    import pyarrow.compute as pc  # `vcodes info` need not wait for it

    if not (len(values) and len(others)):
        return np.zeros(len(values), bool)
    others = list(others) if isinstance(others, set | dict) else others
    column, known = (pa.table({"": given})[0] for given in (values, others))
    return np.array(pc.is_in(column, known.combine_chunks().cast(column.type)))


def distinct(ids: np.ndarray) -> np.ndarray:
    """In rising order."""
    ids = np.sort(ids)
    return np.delete(ids, np.flatnonzero(ids[1:] == ids[:-1]))
