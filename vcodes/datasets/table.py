"""A table of annotations whose faults are reported by file and row."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import pandas as pd

from vcodes.datasets import cells
from vcodes.datasets.splits import split_name
from vcodes.errors import InputError


@dataclass(frozen=True, eq=False)
class Table:
    """`values` is indexed by row number. They are stripped text unless the format is `typed`."""

    url: str
    values: pd.DataFrame
    typed: bool = False
    usual_mark: str = "."

    def __contains__(self, column: str) -> bool:
        return column in self.values

    def fail(self, row: object, cause: str) -> NoReturn:
        raise InputError(f"{self.url}, row {row}: {cause}.")

    def refuse(self, faulty: pd.Series, column: str, cause: str) -> None:
        """Fail at the first faulty row, if there is one."""
        if faulty.any():
            row = faulty.idxmax()
            text = self.text(column)[row]
            self.fail(row, f"{column} {text[:80]!r} {cause}" if text else f"{column} is empty")

    def text(self, column: str) -> pd.Series:
        """A column as text. An empty cell, and every cell of an absent column, is ""."""
        if column not in self:
            return pd.Series("", index=self.values.index, dtype=object)
        values = self.values[column]
        if self.typed:
            return pd.Series(map(cells.as_text, values), index=values.index, dtype=object)
        return values

    def parsed(self, column: str, parse: Callable[[str], object]) -> pd.Series:
        """Apply `parse` to each distinct text. Its ValueError says what is wrong with it."""
        codes, distinct = pd.factorize(self.text(column))
        results = []
        for code, text in enumerate(distinct):
            try:
                results.append(parse(text))
            except ValueError as error:
                self.refuse(pd.Series(codes == code, index=self.values.index), column, str(error))
        return (
            pd.Series(results, dtype=None if results else object)
            .take(codes)
            .set_axis(self.values.index)
        )

    def names(self, column: str) -> pd.Series:
        """Names of classes or tasks. Two that look like one name typed twice are refused."""
        spellings: dict[str, str] = {}

        def parse(text: str) -> str:
            name = " ".join(unicodedata.normalize("NFC", text).split())
            folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".") or name
            if (first := spellings.setdefault(folded, name)) != name:
                raise ValueError(
                    f"may or may not be the earlier {first!r}. Spell them alike, or further apart"
                )
            return name

        return self.parsed(column, parse)

    def integers(self, column: str, below: int) -> pd.Series:
        def parse(text: str) -> int:
            value = cells.whole_number(text)
            if value is None or not 0 <= value < below:
                raise ValueError(f"is not a whole number from 0 to {below - 1:,}")
            return value

        return self.parsed(column, parse).astype("int64")

    def splits(self, column: str, default: str = "") -> pd.Series:
        def parse(text: str) -> str:
            if name := split_name(text or default):
                return name
            raise ValueError("cannot name a split. Use ASCII letters, digits, _ and - only")

        return self.parsed(column, parse)

    def numbers(self, column: str) -> pd.Series:
        mark = self._decimal_mark(column)
        return self.parsed(column, lambda text: cells.number(text, mark) if text else None).astype(
            float
        )

    def spans(self, start: str, stop: str, *, open_ended: bool) -> tuple[pd.Series, pd.Series]:
        """Two columns as seconds. If `open_ended`, an empty start is 0 and an empty stop NaN."""
        parse = partial(cells.seconds, mark=self._decimal_mark(start, stop))
        starts, stops = (self.parsed(column, parse).astype(float) for column in (start, stop))
        if not open_ended:
            self.refuse(starts.isna(), start, "is not a time")
            self.refuse(stops.isna(), stop, "is not a time")
        starts = starts.fillna(0.0)
        self.refuse(stops <= starts, stop, f"is not later than {start}")
        return starts, stops

    def carried(self, column: str, numeric: Sequence[str]) -> pd.Series:
        """A column of unknown meaning, in the type that all its cells fit.

        The `numeric` columns show whether a comma can be a decimal mark in this table.
        """
        values = self.values[column].tolist()
        if self.typed:
            return cells.uniform(values).set_axis(self.values.index)
        commas = self.usual_mark == "," or self._decimal_mark(*numeric) == ","
        mark = self._decimal_mark(column, *numeric) if commas else "."
        return cells.inferred(values, mark).set_axis(self.values.index)

    def _decimal_mark(self, *columns: str) -> str | None:
        texts = {text for column in columns for text in self.text(column).unique()}
        usual = self.usual_mark
        # Semicolons suggest decimal commas, but only if the numbers hold a comma at all.
        if not any("," in text for text in texts):
            usual = "."
        return cells.decimal_mark(texts, usual)
