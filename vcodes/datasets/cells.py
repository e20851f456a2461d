"""What the text of a cell means. A parser raises ValueError with what it expected."""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from math import isnan, nan

import pandas as pd
import pyarrow as pa

NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
# No leading zeros: 007 is a name. pandas saves 3 as 3.0 in a column with gaps.
WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]{0,17}))(?:[.,]0+)?")
DECIMAL = re.compile(r"-?(?:(?:0|[1-9][0-9]{0,17})(?:[.,][0-9]+)?|\.[0-9]+)(?:[eE][-+][0-9]+)?")
GROUPED = {
    ".": re.compile(r"-?[1-9][0-9]{0,2}(?:[, '’\xa0\u202f][0-9]{3})+(?:\.[0-9]+)?"),  # noqa: RUF001
    ",": re.compile(r"-?[1-9][0-9]{0,2}(?:[. '’\xa0\u202f][0-9]{3})+(?:,[0-9]+)?"),  # noqa: RUF001
}
EITHER_WAY = re.compile(r"-?[1-9][0-9]{0,2}([.,])[0-9]{3}")
CLOCK = re.compile(r"(?:([0-9]+):(?=[0-5]?[0-9]:))?([0-9]+):([0-5]?[0-9](?:[.,][0-9]+)?)")
MAX_SECONDS = 1e7
MAX_TIME_LENGTH = 64


def as_text(value: object) -> str:
    """A cell of any format, as a CSV file would hold it."""
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and isnan(value)):
        return ""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def whole_number(text: str) -> int | None:
    match = WHOLE.fullmatch(text)
    return int(match[1]) if match else None


def decimal_mark(texts: Collection[str], usual: str) -> str | None:
    """The decimal mark of some numbers: `usual` if they do not show it, None if they show both."""
    shown = {
        "," if text.rfind(",") > text.rfind(".") else "."
        for text in texts
        if ("," in text or "." in text) and not EITHER_WAY.fullmatch(text)
    }
    return None if len(shown) > 1 else next(iter(shown), usual)


def number(text: str, mark: str | None) -> float:
    """A number in a column whose decimal mark is `mark`."""
    if (match := EITHER_WAY.fullmatch(text)) and match[1] != mark:
        whole, decimal = text.replace(match[1], ""), text.replace(",", ".")
        raise ValueError(f"could be {whole} or {decimal}. Write the one that you mean")
    if DECIMAL.fullmatch(text):
        return float(text.replace(",", "."))
    for point, pattern in GROUPED.items():
        if mark in (point, None) and pattern.fullmatch(text):
            return float(re.sub(rf"[^-0-9{point}]", "", text).replace(",", "."))
    raise ValueError("is not a number")


def seconds(text: str, mark: str | None) -> float:
    """Seconds, `MM:SS.ff` or `HH:MM:SS.ff`. NaN for an empty cell."""
    text = unicodedata.normalize("NFKC", text)
    if text.lower() in NO_VALUE:
        return nan
    if len(text) > MAX_TIME_LENGTH:
        raise ValueError("is too long for a time")
    if clock := CLOCK.fullmatch(text):
        hours, minutes, rest = (float(part.replace(",", ".")) for part in clock.groups("0"))
        value = hours * 3600 + minutes * 60 + rest
    elif plain := re.fullmatch(r"\+?(?:0+(?=[0-9]))?([-0-9.][-+0-9.,eE'’\s]*)s?", text):  # noqa: RUF001
        value = number(plain[1].strip(), mark)
    else:
        raise ValueError("is neither seconds nor HH:MM:SS.ff")
    if not 0 <= value <= MAX_SECONDS:
        raise ValueError(f"is not between 0 and {MAX_SECONDS:,.0f} seconds")
    # So that 61.1 and 01:01.1 are one float, and so one example.
    return round(value, 6) + 0.0


def inferred(texts: Sequence[str], mark: str | None) -> pd.Series:
    """Text as booleans, integers or floats if all of it reads so. An empty cell is null."""
    distinct = set(texts) - {""}
    values: dict[str, object]
    dtype: type
    if distinct and all(text.lower() in ("true", "false") for text in distinct):
        values, dtype = {text: text.lower() == "true" for text in distinct}, bool
    elif distinct and all(str(whole_number(text)) == text for text in distinct):
        values, dtype = {text: int(text) for text in distinct}, int
    else:
        try:
            if mark != "," and decimal_mark(distinct, ".") != ".":
                raise ValueError("1,2 is a list unless the table has decimal commas")
            values, dtype = {text: number(text, mark) for text in distinct}, float
        except ValueError:
            values, dtype = {text: text for text in distinct}, str
    return _column([values.get(text) for text in texts], dtype if distinct else bool)


def uniform(values: Sequence[object]) -> pd.Series:
    """JSON or Parquet values as one type that a store can hold, or else as text."""
    values = [None if isinstance(value, float) and isnan(value) else value for value in values]
    if dtype := _common_type(values):
        return _column(values, dtype)
    lists = [value for value in values if isinstance(value, list)]
    items = [item for value in lists for item in value]
    if len(lists) + values.count(None) == len(values) and (dtype := _common_type(items)):
        return list_column(values, dtype)
    return _column([as_text(value) or None for value in values], str)


def list_column(values: Sequence[object], item: type) -> pd.Series:
    """Lists whose type stays known even in a selection of only null rows."""
    kind = pa.list_(
        {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}[item]
    )
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, kind)))


def _common_type(values: Sequence[object]) -> type | None:
    """With no values it is bool, which a store widens to whatever comes later."""
    types = {type(value) for value in values if value is not None}
    if any(isinstance(value, int) and not -(2**63) <= value < 2**63 for value in values):
        return None
    if types == {int, float}:
        exact = all(abs(value) <= 2**53 for value in values if isinstance(value, int))
        return float if exact else None
    return next(iter(types), bool) if len(types) < 2 and types <= {bool, int, float, str} else None


def _column(values: Sequence[object], dtype: type) -> pd.Series:
    nullable = {bool: "boolean", int: "Int64", float: "float64", str: "string"}
    return pd.Series(values, dtype=nullable[dtype])
