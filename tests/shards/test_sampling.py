from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vcodes
from tests.shards import stores
from tests.shards.stores import assert_true_to, clips_of, ids
from vcodes.shards.sampling import Runs, _in_runs


@pytest.mark.parametrize(
    ("options", "query"),
    [
        ({"task": 0}, "task == 0"),
        ({"task": np.array([1, 2]), "label": ["open", 3]}, "task > 0 and label in (1, 3)"),
        ({"task": "p02", "label": "Open", "split": "Train"}, "task == 1 and label == 1"),
        ({"video": "train/007.mp4"}, "example == 'train/007'"),
        ({"task": "P01", "replay": 0.5}, "task == 0"),
    ],
)
def test_filters(store, shards, options, query):
    expected = sorted(clips_of(store).query(query).clip_id)
    loader = vcodes.load(shards / "train", 16, **options)
    assert sorted(ids(loader)) == sorted(loader.table(["clip_id"]).clip_id) == expected
    assert len(loader) == -(-len(expected) // 16)


def test_balanced_draws_give_classes_and_their_clips_equal_turns(store, shards):
    loader = vcodes.load(shards / "train", 16, balanced=True)
    batches = list(loader)
    assert all(batch["label"].bincount().tolist() == [4] * 4 for batch in batches[:-1])
    table = clips_of(store)
    draws = table.clip_id.map(Counter(ids(batches)))
    assert draws.sum() == len(table)
    assert (draws.groupby(table.label).agg(np.ptp) <= 1).all()
    assert set(ids(loader)) != set(ids(batches))
    assert_true_to(store, batches)


def test_balanced_draws_skip_clips_without_a_label(own_store, tmp_path):
    table = clips_of(own_store)[:9]
    bare = table[["start"]].assign(video="bare.mp4", start=range(9))
    own_store.append(own_store.codes(table.clip_id), bare)
    stores.shard(own_store, tmp_path / "shards")
    (batch,) = vcodes.load(tmp_path / "shards/train", balanced=True)
    assert batch["label"].min() == 0
    with pytest.raises(vcodes.InputError, match="needs labels"):
        vcodes.load(tmp_path / "shards/train", balanced=True, video="bare.mp4")


@given(replay=st.floats(0.05, 0.9), world_size=st.integers(1, 3), shuffle=st.booleans())
def test_replay_has_its_ratio_in_every_batch(store, shards, replay, world_size, shuffle):
    options = {"task": "P02", "replay": replay, "world_size": world_size}
    batches = [
        batch
        for rank in range(world_size)
        for batch in vcodes.load(shards / "train", 20, shuffle, rank=rank, **options)
    ]
    for batch in batches:
        tasks = batch["task"][batch["valid"]]
        assert 2 not in tasks
        assert abs((tasks == 0).sum() - replay * len(tasks)) < 1.2
    table = clips_of(store)
    draws = table.clip_id.map(Counter(ids(batches)))
    assert (draws[table.task == 1] == 1).all()
    assert np.ptp(draws[table.task == 0]) <= 1


def test_replay_takes_other_tasks_and_balances_each_side(shards):
    loader = vcodes.load(
        shards / "train", 999, task=0, replay=0.5, replay_tasks="P03", balanced=True
    )
    (batch,) = loader
    assert set(batch["task"].tolist()) == {0, 2}
    for task in (0, 2):
        assert np.ptp(batch["label"][batch["task"] == task].bincount().numpy()) <= 1


def window_starts(batches):
    return sorted(
        (videos[0], starts[valid].tolist())
        for batch in batches
        for videos, starts, valid in zip(
            batch["video"], batch["start"], batch["valid"], strict=True
        )
        if valid.any() and len(set(videos)) == 1
    )


@given(window=st.integers(1, 9), world_size=st.integers(1, 3))
def test_windows_tile_each_video_in_time_order(store, shards, window, world_size):
    options = {"window": window, "columns": ["video", "start"], "world_size": world_size}
    batches = [
        batch
        for rank in range(world_size)
        for batch in vcodes.load(shards / "test", 4, rank=rank, **options)
    ]
    assert {batch["codes"].shape[1:] for batch in batches} == {
        (window, *store.version_record().code_shape)
    }
    assert window_starts(batches) == [
        (video, sorted(starts)[at : at + window])
        for video, starts in clips_of(store, "test").groupby("video").start
        for at in range(0, len(starts), window)
    ]
    assert all(torch.all(batch["start"].diff() >= 0) for batch in batches)
    assert_true_to(store, batches)


@pytest.mark.parametrize(
    ("max_gap", "expected"), [(None, [[0, 1, 3, 4], [5, 6]]), (0, [[0, 1], [3, 4, 5, 6]])]
)
def test_max_gap_ends_a_window(own_store, tmp_path, max_gap, expected):
    video = "train/004.mp4"
    own_store.evict(own_store.table().query("video == @video and start == 2").clip_id)
    stores.shard(own_store, tmp_path / "shards", video=video)
    loader = vcodes.load(tmp_path / "shards", window=4, max_gap=max_gap, columns=["video", "start"])
    assert window_starts(loader) == [(video, starts) for starts in expected]


@given(count=st.integers(1, 500), lanes=st.integers(1, 20), length=st.integers(1, 20))
def test_the_block_shuffle_is_a_permutation_in_runs(count, lanes, length):
    order = _in_runs(count, Runs(lanes, length), (0, 0))
    assert sorted(order) == list(range(count))
    blocks = order[: count // (lanes * length) * lanes * length].reshape(-1, length, lanes)
    jumps = np.diff(np.sort(blocks, axis=1), axis=1) != 1
    assert jumps.sum() <= 1  # One run wraps from the last clip to the first.
