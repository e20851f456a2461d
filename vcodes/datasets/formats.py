"""Reading CSV, TSV, JSON Lines and Parquet as people save them. Every recipe reads through here."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from vcodes.datasets.files import MAX_TABLE_BYTES, Root
from vcodes.datasets.table import Table
from vcodes.errors import InputError
from vcodes.file_names import suffix
from vcodes.wording import some

MAX_ROWS = 5_000_000
MAX_COLUMNS = 1000
MAX_CELLS = 50_000_000
MAX_TITLE_LINES = 100
SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Columns:
    """The columns that a recipe reads, each with the headings that it goes by, best first."""

    headings: Mapping[str, Sequence[str]]
    required: Sequence[str]

    @classmethod
    def named(cls, required: Sequence[str], optional: Sequence[str] = ()) -> "Columns":
        return cls({name: [name] for name in [*required, *optional]}, required)

    def names(self, header: Iterable[str]) -> list[str]:
        """What each heading of a table is called here."""
        names = [column_name(heading) for heading in header]
        squashed = [name.replace("_", "") for name in names]
        chosen = {}
        for column, headings in self.headings.items():
            wanted = (column_name(heading).replace("_", "") for heading in headings)
            chosen[next((heading for heading in wanted if heading in squashed), None)] = column
        # A column that merely shares the name of one that we read must not pass for it.
        return [
            chosen.get(key) or (f"{name}_" if name in self.headings else name)
            for key, name in zip(squashed, names, strict=True)
        ]

    def lacking(self, header: Iterable[str]) -> list[str]:
        names = self.names(header)
        return [column for column in self.required if column not in names]


@lru_cache(maxsize=4096)
def column_name(heading: str) -> str:
    return re.sub(r"\W+", "_", heading.lower()).strip("_")


def read_text(root: Root, path: str) -> str:
    try:
        return root.read(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        row = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{root.url_of(path)}, row {row}: the text is not UTF-8. "
            'Save the file as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
        ) from None


def read_table(root: Root, path: str, columns: Columns) -> Table:
    url = root.url_of(path)
    if suffix(path) == "parquet":
        return _parquet(url, root.read(path), columns)
    if suffix(path) in ("xls", "xlsx", "ods", "numbers"):
        raise InputError(f'{url} is a spreadsheet. Save it as "CSV UTF-8".')
    text = read_text(root, path)
    if suffix(path) in ("jsonl", "ndjson", "json"):
        return from_records(url, _json_records(url, text), columns)
    return _delimited(url, text, columns)


def parse_json(url: str, text: str, row: int = 1, hook: Callable[..., Any] | None = None) -> Any:
    """`text`, which begins at `row` of its file, as JSON."""
    try:
        return json.loads(text, object_pairs_hook=hook)
    except (ValueError, RecursionError) as error:
        row += getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", error)
        raise InputError(f"{url}, row {row}: not valid JSON ({cause}).") from None


def from_records(url: str, records: Iterable[tuple[int, object]], columns: Columns) -> Table:
    """A table of numbered JSON objects."""
    rows, numbers = [], []
    header: dict[str, None] = {}
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{url}, row {number}: expected a JSON object such as {{...}}.")
        row = {column_name(key): value for key, value in record.items()}
        if len(row) < len(record):
            raise InputError(f"{url}, row {number}: two keys differ only in case or punctuation.")
        if any(value not in (None, "") for value in row.values()):
            header.update(dict.fromkeys(row))
            rows.append(row)
            numbers.append(number)
            _check_size(url, len(rows), len(header))
    values = ([row.get(name) for row in rows] for name in header)
    return Table(url, _frame(url, list(header), values, numbers, columns), typed=True)


def _json_records(url: str, text: str) -> Iterator[tuple[int, object]]:
    if text.lstrip().startswith("["):
        yield from enumerate(parse_json(url, text), 1)
        return
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield number, parse_json(url, line.rstrip(), number)


def _parquet(url: str, data: bytes, columns: Columns) -> Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        about = file.metadata
        _check_size(url, about.num_rows, about.num_columns)
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        if size > MAX_TABLE_BYTES:
            raise InputError(f"{url} unpacks to over {MAX_TABLE_BYTES >> 20} MiB, the limit.")
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{url} is not a readable Parquet file: {error}") from None
    # pandas saves a filtered frame's index under this name.
    header = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    # Through text, a float32 0.1 stays 0.1.
    values = (
        (
            column.cast("string").cast("double") if column.type == pa.float32() else column
        ).to_pylist()
        for column in table.columns
    )
    return Table(url, _frame(url, header, values, range(1, len(table) + 1), columns), typed=True)


def _delimited(url: str, text: str, columns: Columns) -> Table:
    _check_size(url, max(text.count("\n"), text.count("\r")) - MAX_TITLE_LINES, 1)
    lines = io.StringIO(text, newline="")
    top = list(islice(lines, MAX_TITLE_LINES))
    header_row, separator, header = _header(url, top, columns)
    # Spreadsheets may pad every line with thousands of empty cells.
    while len(header) > MAX_COLUMNS and not header[-1]:
        header.pop()
    lines.seek(sum(map(len, top[:header_row])))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    width = len(header)
    _check_size(url, 0, width)
    # One flat list: a list for each row would keep the garbage collector busy.
    flat: list[str] = []
    numbers: list[int] = []
    number = header_row + 1
    try:
        for raw in reader:
            row = list(map(str.strip, raw))
            if len(row) != width:
                if any(row[width:]):
                    raise InputError(
                        f"{url}, row {number}: {len(row)} cells under {width} headings. "
                        f"Put quotes around a cell that holds {separator!r}."
                    )
                row = (row + [""] * width)[:width]
            # Files joined end to end repeat the header.
            if any(row) and row != header:
                flat += row
                numbers.append(number)
                _check_size(url, len(numbers), width)
            number = header_row + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{url}, row {number}: {error}. Is a quote left open or misplaced?"
        ) from None
    values = (flat[place::width] for place in range(width))
    frame = _frame(url, header, values, numbers, columns)
    return Table(url, frame, usual_mark="," if separator == ";" else ".")


def _header(url: str, lines: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The number, separator and cells of the first line that names the most of our columns."""

    def merit(reading: tuple[int, str, list[str]]) -> tuple[int, int, bool, int, int]:
        number, _, header = reading
        known = len(set(columns.names(header)) & set(columns.headings))
        wide = len(header) > 1 or known > 0
        return -len(columns.lacking(header)), known, wide, -number, len(header)

    readings = (
        (number, separator, [cell.strip() for cell in _cells(line, separator)])
        for number, line in enumerate(lines, 1)
        for separator in SEPARATORS
        if line.strip()
    )
    number, separator, header = max(readings, key=merit, default=(0, ",", []))
    if columns.lacking(header):
        raise _no_column(url, header, columns)
    return number, separator, header


def _cells(line: str, separator: str) -> list[str]:
    """As many cells of a possible header as it takes to tell that it is too wide."""
    cells = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    return next(cells, [])[: MAX_COLUMNS + 1]


def _no_column(url: str, header: Sequence[str], columns: Columns) -> InputError:
    lacking = ", ".join(columns.headings[name][0] for name in columns.lacking(header))
    headings = [repr(heading[:40]) for heading in header if heading]
    found = f"Its header seems to be {some(headings, 20)}" if headings else "It is empty"
    return InputError(f"{url} has no column named {lacking}. {found}.")


def _frame(
    url: str,
    header: Sequence[str],
    values: Iterable[list[Any]],
    numbers: Sequence[int],
    columns: Columns,
) -> pd.DataFrame:
    """The columns that have a heading."""
    if columns.lacking(header):
        raise _no_column(url, header, columns)
    named = {}
    for name, column in zip(columns.names(header), values, strict=True):
        if name in named:
            raise InputError(f"{url} has two columns named {name}. Rename one.")
        if name:
            named[name] = pd.Series(column, dtype=object)
    return pd.DataFrame(named).set_axis(pd.Index(numbers, dtype="int64"))


def _check_size(url: str, rows: int, width: int) -> None:
    if rows > MAX_ROWS or width > MAX_COLUMNS or rows * width > MAX_CELLS:
        raise InputError(
            f"{url} is past the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or "
            f"{MAX_CELLS:,} cells. Split it, and encode each part into the same store."
        )
