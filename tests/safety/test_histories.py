"""Histories of every operation, crashes included, against a plain dict."""

import copy
import shutil
from contextlib import suppress
from itertools import count

import numpy as np
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import vcodes
from tests.safety.watching import failing_at
from tests.store import building
from tests.store.building import CODE_SHAPE, clips, compressor, sound_contents
from vcodes import InputError
from vcodes.store import freeing, index, staging
from vcodes.store.columns import clip_ids
from vcodes.store.eviction import evicted_ids
from vcodes.store.history import restore

crashes = st.none() | st.integers(0, 12) | st.integers(30, 110)


class Crash(BaseException):
    """Nothing is written or deleted after it, as if the process had died."""


class History(RuleBasedStateMachine):
    def __init__(self, template, url):
        super().__init__()
        self.url, self.store = url, vcodes.open(shutil.copytree(template, url))
        self.model = {"clips": {}, "evicted": set(), "version": "v1"}
        self.past = {}  # commit: the model then
        self.restorable_from = 0
        self.seeds = {"v1": 0, "v2": 1}

    def attempt(self, crash, operation):
        """Whether it ran to its end."""
        with (
            suppress(Crash),
            failing_at(self.url, -2 if crash is None else crash, Crash, crash is not None),
        ):
            operation()
            return True
        self.store = vcodes.open(self.url)
        return False

    def all_or_nothing(self, crash, operation, **effect):
        if self.attempt(crash, operation) or self.observed() != self.model:
            self.model |= effect

    def observed(self):
        store = vcodes.open(self.url)
        held = sound_contents(self.url)
        evicted = set(evicted_ids(store).tolist()) - held.keys()
        return {"clips": held, "evicted": evicted, "version": store.version}

    @rule(video=st.sampled_from("abcdef"), size=st.integers(1, 6), crash=crashes)
    def append(self, video, size, crash):
        codes, table = clips(video, size, split="test" if video == "a" else "train")
        ids = clip_ids(table.video, table.start.to_numpy() * 1e6)
        new = ~np.isin(ids, list(self.model["clips"]))
        version = self.model["version"]
        added = {i: (version, c.tobytes()) for i, c in zip(ids[new], codes[new], strict=True)}
        self.all_or_nothing(
            crash,
            lambda: self.store.append(codes[new], table[new]),
            clips=self.model["clips"] | added,
            evicted=self.model["evicted"] - added.keys(),
        )

    @rule(first=st.integers(0, 3), step=st.integers(1, 4), crash=crashes)
    def evict(self, first, step, crash):
        ids = sorted(self.model["clips"])[first::step]
        self.all_or_nothing(
            crash,
            lambda: self.store.evict(ids),
            clips={i: code for i, code in self.model["clips"].items() if i not in ids},
            evicted=self.model["evicted"] | set(ids),
        )

    @rule(reclaim=st.booleans(), crash=crashes, abort=st.booleans())
    def refresh(self, reclaim, crash, abort):
        source, pending = self.model["version"], self.store.state.refresh
        target = pending.target if pending else f"v{len(self.seeds) + 1}"
        self.store.add_compressor(
            target, compressor(self.seeds.setdefault(target, 1 - self.seeds[source]))
        )
        transcode = compressor(self.seeds[target]).transcoder(compressor(self.seeds[source]))
        moved = {
            i: (target, transcode(torch.tensor(list(code)).view(1, *CODE_SHAPE)).numpy().tobytes())
            for i, (version, code) in self.model["clips"].items()
            if version == source
        }
        ended = self.attempt(
            crash, lambda: building.refresh(self.store, source, target, reclaim=reclaim)
        )
        if ended or self.store.version == target:
            self.model["version"] = target
        else:
            now = self.observed()["clips"]
            moved = {i: new for i, new in moved.items() if reclaim and now[i][0] == target}
            if abort:
                staging.abort(self.store)
        self.model["clips"] = self.model["clips"] | moved
        if reclaim:
            self.restorable_from = self.store.commit

    @rule(back=st.integers(0, 8), crash=crashes)
    def restore(self, back, crash):
        number = sorted(self.past)[-1 - back % len(self.past)]
        try:
            self.all_or_nothing(crash, lambda: restore(self.store, number), **self.past[number])
        except InputError:
            assert number < self.restorable_from

    @rule(crash=crashes)
    def gc(self, crash):
        if self.attempt(crash, lambda: freeing.gc(self.store)):
            used = self.store.state.segments.keys() | {
                s.new.name for s in self.store.state.staged.values()
            }
            assert set(self.store.files.list("segments")) == used
        self.restorable_from = self.store.commit

    @invariant()
    def the_store_is_the_dict(self):
        assert self.observed() == self.model
        self.past[self.store.commit] = copy.deepcopy(self.model)


def test_histories_match_a_dict(tmp_path, quick, monkeypatch):
    monkeypatch.setattr(index, "UNCOVERED_LIMIT", 2)
    monkeypatch.setattr(freeing, "_EVICTED_LISTS", 1)
    template, numbers = tmp_path.resolve() / "template", count()
    building.new_store(template)
    run_state_machine_as_test(
        lambda: History(template, template.with_name(str(next(numbers)))),
        settings=settings(max_examples=20, stateful_step_count=25),
    )
