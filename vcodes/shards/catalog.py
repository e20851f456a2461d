"""What a loader knows of its clips without reading a tar."""

from collections.abc import Sequence
from os import fspath

import numpy as np
import pyarrow as pa

from vcodes.errors import DamageError, InputError, VcodesError
from vcodes.recipe import Location
from vcodes.shards.checksums import first_mismatch, group_checksums
from vcodes.shards.index import read_records, read_rows
from vcodes.shards.manifest import REMEDY, Tar, gone, locate, read_checked
from vcodes.shards.selection import Names, Selection, chosen_splits, listing
from vcodes.shards.tar import BLOCK, CODES_AT
from vcodes.store.files import Files
from vcodes.wording import several


class Catalog:
    """A clip's `row` is its place among all clips of the chosen splits, tar after tar."""

    def __init__(self, url: Location, split: Names, version: str | None) -> None:
        files, self.manifest, named = locate(url)
        self.url = files.url
        self.version = self.manifest.version
        if version not in (None, self.version.name):
            raise InputError(
                f"{self.url} holds codes of {self.version.name}, not {version}. Run `vcodes "
                f"refresh --to {version}` if the store needs it, then `vcodes shard` again."
            )
        self.splits = self._splits(fspath(url), several(split), named)
        self.parts = [part for name in self.splits for part in self.manifest.splits[name].parts]
        self.tars = [tar for part in self.parts for tar in part.tars]
        self.records = read_records(files, self.parts)
        # Read now, because a rewrite of the folder may delete them in mid-run.
        self.weights = read_checked(files, self.manifest.compressor)
        self.first_rows = np.cumsum([0, *(tar.clips for tar in self.tars)])
        self.sizes = np.array([tar.size for tar in self.tars])

    def _splits(self, url: str, wanted: list[str], named: str | None) -> list[str]:
        if named and any(str(name).lower() != named for name in wanted):
            raise InputError(f"{url} is the split {named!r}, not {listing(wanted)}.")
        splits = chosen_splits(named or wanted, self.manifest.splits, self.url)
        if len(splits) > 1 and not wanted:
            raise InputError(
                f"{url} holds the splits {listing(splits)}. Load one, such as "
                f"{url.rstrip('/')}/{splits[-1]}, or name several with split=[...]."
            )
        return splits

    def table(self, columns: Sequence[str]) -> pa.Table:
        """Columns of metadata, by row."""
        table = read_rows(Files(self.url), self.parts, columns)
        if absent := [name for name in columns if name not in table.column_names]:
            known = read_rows(Files(self.url), self.parts[-1:], None).column_names
            raise InputError(
                f"{self.url} has no column {absent[0]!r}. Its columns are: {listing(known, 50)}."
            )
        return table.select(list(columns))

    def rows(self, selection: Selection) -> np.ndarray:
        clips = self.table(["video", "task", "label"]) if selection.video else self.records
        return np.flatnonzero(selection.matches(clips))

    def places(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the number of its tar and the offset of its code there."""
        tars = self.first_rows.searchsorted(rows, "right") - 1
        offsets = self.records["block"][rows].astype(np.int64) * BLOCK + CODES_AT
        outside = offsets + self.version.code_bytes > self.sizes[tars]
        if outside.any():
            raise self.damage(rows[outside.argmax()], "is shorter than its index says")
        return tars, offsets

    def gather(self, data: bytes | np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The codes that start at `offsets` in `data`: uint8, (offsets, bytes of one code)."""
        size = self.version.code_bytes
        return np.ndarray((len(data) - size + 1, size), np.uint8, data, strides=(1, 1))[offsets]

    def check(self, rows: np.ndarray, codes: np.ndarray, found: list[int] | None = None) -> None:
        found = found or group_checksums(codes)
        wrong = first_mismatch(codes, found, self.records["codes_checksum"][rows])
        if wrong is not None:
            raise self.damage(rows[wrong], "fails its checksum")

    def damage(self, row: int, problem: str) -> DamageError:
        tar: Tar = self.tars[self.first_rows.searchsorted(row, "right") - 1]
        clip_id = self.records["clip_id"][row]
        return DamageError(f"{self.url}/{tar.path} {problem}, at clip {clip_id}. {REMEDY}")

    def cut(self, number: int, size: int) -> DamageError:
        """The error for a tar of `size` bytes. It names the first clip that is not whole."""
        rows = np.arange(*self.first_rows[number : number + 2])
        lost = self.places(rows)[1] + self.version.code_bytes > size
        problem = f"has {size:,} bytes instead of {self.tars[number].size:,}"
        return self.damage(rows[lost.argmax() if lost.any() else -1], problem)

    def missing(self, number: int) -> VcodesError:
        clip_id = self.records["clip_id"][self.first_rows[number]]
        tar = self.tars[number]
        return gone(Files(self.url), tar, f", with clip {clip_id} and {tar.clips - 1:,} more")
