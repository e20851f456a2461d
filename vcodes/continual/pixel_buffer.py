"""A rehearsal buffer of packed frames, in one SQLite file."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from vcodes.continual.samples import in_chunks
from vcodes.continual.task import COLUMNS
from vcodes.errors import InputError


class PixelBuffer:
    """Holds at most `budget` bytes of frames. The values of the column `by` take turns."""

    def __init__(self, path: Path, budget: float, by: str) -> None:
        self.path, self.budget, self.by = path, budget, by

    def held(self) -> tuple[int, int]:
        """Its clips, and their bytes."""
        with self._open() as database:
            query = "SELECT count(*), coalesce(sum(length(data)), 0) FROM clips"
            return database.execute(query).fetchone()

    @property
    def table(self) -> pd.DataFrame:
        """The columns of a task's table, `bytes`, and `turn`: the clip's place in its group."""
        with self._open() as database:
            found = database.execute("SELECT row, length(data) FROM clips ORDER BY id").fetchall()
        rows = [json.loads(row) | {"bytes": size} for row, size in found]
        return pd.DataFrame(rows, columns=[*COLUMNS, "turn", "bytes"])

    def read(self, rows: pd.DataFrame) -> list[bytes]:
        with self._open() as database:
            query = "SELECT data FROM clips WHERE id = ?"
            return [
                database.execute(query, [key]).fetchone()[0] for key in rows["clip_id"].tolist()
            ]

    def offer(
        self, task: int, rows: pd.DataFrame, pack: Callable[[pd.DataFrame], list[bytes]]
    ) -> None:
        """Take in as many of a task's rows as its share allows, the first ones first.

        It happens whole or not at all, and only once for each task.
        """
        old = self.table
        held = rows[self.by].map(old[self.by].value_counts()).fillna(0).astype(int)
        new = rows[COLUMNS].assign(turn=rows.groupby(self.by).cumcount() + held, bytes=-1)
        both = pd.concat([old, new] if len(old) else [new]).sort_values(["turn", self.by])
        with self._open() as database:
            if database.execute("PRAGMA user_version").fetchone()[0] > task:
                return
            database.execute("BEGIN")
            packed = chain.from_iterable(map(pack, in_chunks(both[both["bytes"] < 0])))
            room, kept = self.budget, 0
            for row in both.to_dict("records"):
                data = next(packed) if (size := row.pop("bytes")) < 0 else None
                room -= size if data is None else len(data)
                if room < 0:
                    break
                if data is not None:
                    values = row["clip_id"], json.dumps(row, default=np.ndarray.tolist), data
                    database.execute("INSERT INTO clips VALUES (?, ?, ?)", values)
                kept += 1
            if not kept:
                raise InputError(
                    f"a budget of {self.budget:,} bytes has no room for one clip of "
                    f"{self.budget - room:,}. Raise --budget."
                )
            dropped = both["clip_id"].tolist()[kept:]
            database.executemany("DELETE FROM clips WHERE id = ?", zip(dropped))
            database.execute(f"PRAGMA user_version = {task + 1}")

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
            database.execute("PRAGMA auto_vacuum = FULL")
            database.execute("CREATE TABLE IF NOT EXISTS clips (id INTEGER PRIMARY KEY, row, data)")
            yield database
