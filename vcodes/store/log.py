"""The commit log: numbered files, each created only if absent."""

import json
import random
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from time import sleep
from typing import Self, TypeVar

from pydantic import ValidationError

from vcodes.errors import ConflictError, DamageError, InputError
from vcodes.recipe import Settings
from vcodes.store.files import DRAFT, Files, fresh_name
from vcodes.store.sealed import DIGEST_END, digest_of, seal, unseal
from vcodes.store.state import Change, State, names_used

FORMAT = 1
HEAD = "head.json"
ROOT = "zarr.json"
ROOT_GROUP = json.dumps(
    {"zarr_format": 3, "node_type": "group", "attributes": {"vcodes_format": FORMAT}}
).encode()

_COMMIT_NAME = re.compile(r"(\d{10})\.json")
_ATTEMPTS = 50
_jitter = random.SystemRandom()  # leaves the user's seeded generator alone
T = TypeVar("T")


class Commit(Settings):
    format: int
    number: int
    parent: str  # the previous commit's checksum
    writer: str
    time: str
    action: str
    note: str
    base: int  # the newest commit, up to this one, that has a checkpoint
    change: Change
    checkpoint: State | None = None


class Overtaken(ConflictError):
    """Another writer undid what this write had prepared. It has to be prepared again."""


def commit_path(number: int) -> str:
    return f"log/{number:010d}.json"


class Log:
    """A position in the log. It moves only through `catch_up` and `commit`."""

    def __init__(self, files: Files, number: int) -> None:
        self.files = files
        self.freed: set[str] = set()  # by the commits that this position has passed
        base = next(read_commits(files, number, number))[0].base
        commits = read_commits(files, base, number)
        first, self._digest = next(commits)
        if first.checkpoint is None:
            raise DamageError(f"{commit_path(base)} of {files.url} lacks its checkpoint")
        self.state, self._base = first.checkpoint, base
        for commit, digest in commits:
            self._advance(commit, digest)

    @classmethod
    def open(cls, files: Files, number: int | None = None) -> Self:
        newest = newest_commit(files)
        if not newest:
            raise InputError(
                f"there is no store at {files.url}. Name one with --store, or make one with "
                "`vcodes encode`."
            )
        if number is not None and not 1 <= number <= newest:
            raise InputError(f"{files.url} has commits 1 to {newest}, not {number}")
        return cls(files, number or newest)

    def catch_up(self) -> None:
        head = read_head(self.files)
        with suppress(FileNotFoundError):
            own = self.files.read(commit_path(self.state.commit), 0, DIGEST_END)
            if digest_of(own) == self._digest:
                for commit, digest in self._later_commits():
                    self._advance(commit, digest)
                return _require_head_reached(self.files, head, self.state.commit)
        raise ConflictError(f"{self.files.url} was deleted or replaced after it was opened")

    def freed_later(self, name: str) -> bool:
        return any(name in commit.change.freed for commit, _ in self._later_commits())

    def commit(self, action: str, plan: Callable[[State], tuple[Change, str] | None]) -> bool:
        """Commit the change and note that `plan` makes of the newest state, if it makes any.

        `plan` runs again each time another writer wins the race.
        """
        for lost in count():
            # Writers who lost the same race would otherwise meet again.
            sleep(_jitter.uniform(0, min(0.002 * (2 ** min(lost, 10) - 1), 0.5)))
            self.catch_up()
            if (planned := plan(self.state)) is None:
                return False
            change, note = planned
            if not self.freed.isdisjoint(names_used(change)):
                raise Overtaken("gc freed files before they were committed. Run again.")
            state = self.state.apply(change)
            # Checkpoints grow with the store, so spacing them by its size keeps the log linear.
            due = state.commit - self._base >= max(64, len(state.segments) // 8)
            base = state.commit if due else self._base
            if digest := _create(self.files, action, note, change, state, self._digest, base):
                self.state, self._digest, self._base = state, digest, base
                self.freed.update(change.freed)
                break
        return True

    def persist(self, write: Callable[[], T]) -> T:
        """Run a step that writes files and commits them, again whenever a rival overtakes it."""
        for _ in range(_ATTEMPTS):
            before = self.state.commit
            try:
                return write()
            except (Overtaken, FileNotFoundError):  # the latter: gc took a half-written segment
                self.catch_up()
                if self.state.commit == before:
                    raise
        raise ConflictError(f"other writers of {self.files.url} keep undoing this one's work")

    def _later_commits(self) -> Iterator[tuple[Commit, str]]:
        number = self.state.commit
        with suppress(FileNotFoundError):
            while True:
                number += 1
                yield _parse(self.files, number, self.files.read(commit_path(number)))

    def _advance(self, commit: Commit, digest: str) -> None:
        if commit.parent != self._digest:
            raise DamageError(
                f"{commit_path(commit.number)} of {self.files.url} does not follow the commit "
                "before it: the log mixes two histories"
            )
        self.state, self._digest, self._base = self.state.apply(commit.change), digest, commit.base
        self.freed.update(commit.change.freed)


def require_room(files: Files) -> None:
    """A store needs a folder of its own."""
    files.require_writable()
    names = [name for name in files.list() if not DRAFT.fullmatch(name)]
    if names and not _is_marked(files):
        raise InputError(
            f"{files.url} is not a store and is not empty (it holds {names[0]}). "
            "Choose a new or empty folder."
        )


def prepare_folder(files: Files) -> None:
    """Mark an empty folder as a store in the making."""
    require_room(files)
    files.prove_exclusive(ROOT, ROOT_GROUP)
    files.create(ROOT, ROOT_GROUP)
    files.create(HEAD, _head(0))


def create_first_commit(files: Files, state: State) -> bool:
    note = f"{state.settings}, version {state.version}"
    return bool(_create(files, "create", note, Change(), state, parent="", base=1))


def newest_commit(files: Files) -> int:
    """The number of the newest commit, 0 if there is none. A hole in the log is an error."""
    require_known_format(files)
    # The head is read first: it may lag behind the log, but never leads it.
    head = read_head(files) if files.exists(HEAD) else None
    newest, absent = list_log(files)
    if absent:
        raise DamageError(f"{commit_path(absent[0])} of {files.url} is missing")
    if head is None and (newest or files.list("segments")):
        head = read_head(files)
        newest = list_log(files)[0]
    _require_head_reached(files, head or 0, newest)
    return newest


def list_log(files: Files) -> tuple[int, list[int]]:
    """The highest commit number, and the first few numbers that are absent below it."""
    listed = {int(match[1]) for match in map(_COMMIT_NAME.fullmatch, files.list("log")) if match}
    newest = max(listed, default=0)
    unlisted = (n for n in range(1, min(newest, len(listed) + 100)) if n not in listed)
    # A listing made beside a writer can skip a file that exists.
    return newest, [number for number in unlisted if not files.exists(commit_path(number))]


def read_commits(files: Files, first: int, last: int) -> Iterator[tuple[Commit, str]]:
    for start in range(first, last + 1, 256):
        numbers = range(start, min(start + 256, last + 1))
        try:
            contents = files.read_many([commit_path(number) for number in numbers])
        except FileNotFoundError as error:
            raise DamageError(f"a commit of {files.url} is missing: {error}") from None
        for number, data in zip(numbers, contents, strict=True):
            yield _parse(files, number, data)


def read_head(files: Files) -> int:
    try:
        return int(unseal(files.read(HEAD), HEAD))
    except (FileNotFoundError, DamageError, ValueError):
        raise DamageError(
            f"{HEAD} of {files.url} is missing or damaged, so lost commits could go unnoticed. "
            "If the store was copied, copy it again; otherwise run `vcodes verify --repair`."
        ) from None


def write_head(files: Files, number: int) -> None:
    files.replace(HEAD, _head(number))


def _head(number: int) -> bytes:
    return seal(b"%d" % number)


def _require_head_reached(files: Files, head: int, newest: int) -> None:
    if head > newest:
        raise DamageError(
            f"{files.url} has lost its newest commits: it had {head}, and "
            f"{commit_path(newest + 1)} is missing. Copy them back, or accept the loss with "
            "`vcodes verify --repair`."
        )


def _create(
    files: Files, action: str, note: str, change: Change, state: State, parent: str, base: int
) -> str | None:
    commit = Commit(
        format=FORMAT,
        number=state.commit,
        parent=parent,
        writer=fresh_name(),
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        action=action,
        note=note,
        base=base,
        change=change,
        checkpoint=state if base == state.commit else None,
    )
    unset = {"change": Change.model_fields.keys() - change.model_fields_set}
    data = seal(commit.model_dump_json(exclude=unset).encode())
    files.prove_exclusive(ROOT, ROOT_GROUP)
    if not files.create(commit_path(state.commit), data):
        return None
    write_head(files, newest := state.commit)
    # A later commit's writer may have written its head first, and this one has just undone that.
    while files.exists(commit_path(newest + 1)):
        newest += 1
    if newest > state.commit:
        write_head(files, newest)
    return digest_of(data)


def _parse(files: Files, number: int, data: bytes) -> tuple[Commit, str]:
    name = f"{commit_path(number)} of {files.url}"
    body = unseal(data, name)
    if stated := re.match(rb'\{"format":(\d+)', body):
        _require_format(files, int(stated[1]))
    try:
        commit = Commit.model_validate_json(body)
    except ValidationError as error:
        raise DamageError(f"{name} is no valid commit: {error.errors()[0]['msg']}") from None
    if commit.number != number or not 1 <= commit.base <= number:
        raise DamageError(f"{name} holds another commit")
    return commit, digest_of(data)


def _stated_format(files: Files) -> int | None:
    try:
        return int(json.loads(files.read(ROOT))["attributes"]["vcodes_format"])
    except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
        return None


def _is_marked(files: Files) -> bool:
    return _stated_format(files) is not None


def require_known_format(files: Files) -> None:
    _require_format(files, _stated_format(files) or FORMAT)


def _require_format(files: Files, stated: int) -> None:
    if stated > FORMAT:
        raise InputError(
            f"{files.url} is a store of format {stated}, and this vcodes reads format {FORMAT}. "
            "Upgrade vcodes."
        )
