"""The columns of a clip's row: their types, their defaults, and the clip id."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from vcodes.errors import InputError
from vcodes.recipe import ClipSettings
from vcodes.splitmix import STEP, mix
from vcodes.store.state import SPLIT_PATTERN, TRAIN

if TYPE_CHECKING:
    import pandas as pd

STANDARD = {
    "clip_id": "int64",
    "video": "string",
    "example": "string",
    "start": "double",
    "frames": "int64",
    "label": "int64",
    "task": "int64",
    "split": "string",
    "version": "string",
    "refreshes": "int64",
}
HIDDEN = {
    "_checksum": "uint32",  # the CRC32C of the code
    "_source": "int64",  # the fingerprint of the file that it came from
    "_siblings": "int64",  # how many clips its example was cut into
    "_turn": "int64",  # rises in the order that clips were added
}
MAX_NAMES = 1_000_000
_RESERVED = {"codes", "valid"}
_NARROW_TO_WIDE = ["bool", "int64", "double", "string"]


def clip_ids(examples: Iterable[str], places: np.ndarray) -> np.ndarray:
    """A 63-bit hash of each example's key and the clip's place in it."""
    hashed = lru_cache(1)(lambda key: blake2b(key.encode(), digest_size=8).digest())
    keys = b"".join(map(hashed, examples))  # an example's clips mostly come together
    # SplitMix64, seeded by the key, at step `place + 1`.
    steps = places.astype(np.uint64) + np.uint64(1)
    return (mix(np.frombuffer(keys, "<u8") + steps * STEP) >> np.uint64(1)).astype(np.int64)


def complete_rows(table: "pd.DataFrame", settings: ClipSettings) -> pa.Table:
    """Fill in defaults and check types. `label` and `task` may still be names afterwards."""
    import pyarrow.compute as pc

    if absent := {"video", "start"} - set(table.columns):
        raise InputError(f"the table lacks the column {min(absent)!r}; it needs video and start")
    _check_names(list(table.columns))
    given = {name: _to_arrow(name, table[name]) for name in table.columns}
    given.setdefault("example", given["video"])
    defaults = {"frames": settings.frames, "label": -1, "task": 0, "split": TRAIN, "refreshes": 0}
    for name, default in (defaults | {"version": "", "_source": 0, "_siblings": 0}).items():
        given.setdefault(name, pa.repeat(default, len(table)))
    for name, kind in (STANDARD | HIDDEN).items():
        if name in given and not (name in ("label", "task") and given[name].type == pa.string()):
            given[name] = _cast(name, given[name], kind)
    given["split"] = pc.utf8_lower(given["split"])
    _check_values(given, settings)
    if "clip_id" not in given:
        microseconds = np.round(given["start"].to_numpy() * 1e6)
        given["clip_id"] = pa.array(clip_ids(given["example"].to_pylist(), microseconds))
    return pa.table({name: given[name] for name in [*STANDARD, *given]})


def own_column_types(rows: pa.Table, known: Mapping[str, str]) -> dict[str, str]:
    """The recipe's columns whose type is new to the store, or has to widen for these rows."""
    _require_distinct([*known, *rows.column_names])
    changed = {}
    for field in rows.schema:
        if field.name not in STANDARD | HIDDEN:
            kind = _wider(field.name, _type_name(field.type), known.get(field.name))
            if kind != known.get(field.name):
                changed[field.name] = kind
    return changed


def conform(rows: pa.Table, types: Mapping[str, str]) -> pa.Table:
    """Exactly the columns of `types`. Those that a segment lacks are null."""
    present = set(rows.column_names)
    columns = {}
    for name, kind in types.items():
        wanted = _arrow_type(kind)
        column = rows[name] if name in present else pa.nulls(len(rows), wanted)
        columns[name] = column if column.type == wanted else column.cast(wanted, safe=False)
    return pa.table(columns)


def _require_distinct(names: Iterable[str]) -> None:
    """Columns become folders, and many disks take two spellings for one name."""
    seen: dict[str, str] = {}
    for name in [*STANDARD, *sorted(_RESERVED), *names]:
        if (other := seen.setdefault(name.lower(), name)) != name:
            raise InputError(f"column {name!r} differs from {other!r} only in case. Rename it.")


def _check_names(names: list[str]) -> None:
    for name in names:
        usable = isinstance(name, str) and 0 < len(name.encode()) <= 80 and name not in _RESERVED
        if not usable or (name.startswith("_") and name not in HIDDEN) or names.count(name) > 1:
            raise InputError(
                f"{name!r} cannot name a column: names are unique text of up to 80 bytes, do not "
                "begin with an underscore, and are neither 'codes' nor 'valid'"
            )


def _check_values(given: dict[str, pa.Array], settings: ClipSettings) -> None:
    for split in given["split"].unique().to_pylist():
        if not re.fullmatch(SPLIT_PATTERN, split):
            raise InputError(f"split {split!r} must be made of letters, digits, '_' and '-'")
    limits = {
        "start": (0, 1e12),
        "frames": (1, settings.frames),
        "label": (-1, MAX_NAMES - 1),
        "task": (0, MAX_NAMES - 1),
        "clip_id": (0, 2**63 - 1),
    }
    for name, (low, high) in limits.items():
        if name in given and given[name].type != pa.string():
            values = given[name].to_numpy()
            if len(outside := values[~((values >= low) & (values <= high))]):
                raise InputError(f"{name} must lie between {low} and {high}, not {outside[0]}")


def _to_arrow(name: str, values: "pd.Series") -> pa.Array:
    try:
        column = pa.chunked_array(pa.table({name: values})[name]).combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        return column.cast(_arrow_type(_type_name(column.type)))
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(
            f"column {name!r} must hold numbers, booleans, text, or lists of one of these: {error}"
        ) from None


def _cast(name: str, column: pa.Array, kind: str) -> pa.Array:
    if column.null_count and name != "label":
        raise InputError(f"column {name!r} has {column.null_count} empty values")
    try:
        column = column.cast(_arrow_type(kind))
    except pa.ArrowException as error:
        raise InputError(f"column {name!r} must be {kind}: {error}") from None
    return column.fill_null(-1) if name == "label" else column


def _type_name(kind: pa.DataType) -> str:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        if pa.types.is_nested(kind.value_type):
            raise TypeError("found nested lists")
        return f"list<{_type_name(kind.value_type)}>"
    if pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return "bool"
    if pa.types.is_integer(kind):
        return "int64"
    if pa.types.is_floating(kind):
        return "double"
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_temporal(kind):
        return "string"
    raise TypeError(f"found {kind}")


def _arrow_type(name: str) -> pa.DataType:
    if name.startswith("list<"):
        return pa.list_(pa.field("element", _arrow_type(name[5:-1])))
    return pa.type_for_alias(name)


def _wider(column: str, new: str, old: str | None) -> str:
    if old is None:
        return new
    if new.startswith("list<") != old.startswith("list<"):
        raise InputError(f"column {column!r} is {old} in the store, but {new} here. Rename it.")
    if new.startswith("list<"):
        return f"list<{_wider(column, new[5:-1], old[5:-1])}>"
    return max(new, old, key=_NARROW_TO_WIDE.index)
