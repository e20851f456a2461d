"""A refresh that others get in the way of. `--part` stops one half-way."""

import pytest

import vcodes
from tests.store.building import add, compressor, contents, refresh, sound_contents
from vcodes import ConflictError, InputError
from vcodes.jobs.runtime import Part
from vcodes.store import staging
from vcodes.store.freeing import gc
from vcodes.store.history import restore
from vcodes.store.summary import describe


@pytest.fixture
def first_only(store):
    """A part that owns the first of two segments and not the second."""
    add(store, "a")
    add(store, "b")
    first, second = (segment.name for segment in store.segments)
    total = next(n for n in range(2, 99) if Part(0, n).owner(first) != Part(0, n).owner(second))
    return f"{Part(0, total).owner(first)}/{total}"


def test_readers_see_the_old_version_until_the_last_segment(store, url, first_only):
    before = contents(store)
    assert not refresh(store, part=first_only).finished
    gc(store)
    assert sound_contents(url) == before
    assert describe(store)["refresh"] == {"from": "v1", "to": "v2", "clips_left": 5}
    assert refresh(store).clips == 5
    assert set(store.table().version) == {store.version} == {"v2"}
    assert store.table().refreshes.tolist() == [1] * 10


def test_evictions_and_appends_are_carried_through_and_kept_by_the_undo(store, url, first_only):
    refresh(store, part=first_only)
    store.evict(store.table().clip_id[:2])
    add(store, "c")
    before = contents(store)
    result = refresh(store)
    assert sound_contents(url).keys() == before.keys()
    restore(store, result.undo_commit)
    assert contents(url) == before


def test_reclaim_frees_as_it_goes(store, url, first_only):
    first = store.commit
    refresh(store, part=first_only, reclaim=True)
    assert len(list((url / "segments").iterdir())) == 2
    assert store.table().version.tolist() == ["v2"] * 5 + ["v1"] * 5
    with pytest.raises(InputError, match="cannot be restored"):
        restore(store, first)
    assert refresh(store, reclaim=True).undo_commit is None


def test_of_two_rival_refreshes_one_fails(store, url, first_only):
    store.add_compressor("v3", compressor(0))
    rival = vcodes.open(url)
    refresh(store, part=first_only)
    with pytest.raises(ConflictError, match="under way"):
        staging.begin(rival, "v1", "v3")
    under_way = store.state.refresh
    assert staging.abort(rival) == under_way
    with pytest.raises(ConflictError, match="aborted"):
        staging.stage(store, under_way, None, reclaim=False)
    assert refresh(rival, "v1", "v3").clips == 10


def test_a_scan_is_not_outrun_by_reclaim(store, url, first_only, monkeypatch):
    monkeypatch.setattr("vcodes.store.handle._READERS", 1)  # so that the refresh comes midway
    reader, seen = vcodes.open(url), []

    def keep(rows):
        if not seen:
            refresh(store, reclaim=True)
        seen.append(len(rows))
        return rows

    assert reader.newest_rows(["version"], keep)["version"].to_pylist() == ["v2"] * 10
