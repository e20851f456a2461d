import copy
import json
import shutil
from itertools import islice

import numpy as np
import pytest
import torch
from google_crc32c import value as crc32c
from hypothesis import given
from hypothesis import strategies as st

import vcodes
from tests.shards import stores
from tests.shards.stores import assert_true_to, clips_of, ids, shard
from vcodes.shards.checksums import first_mismatch, group_checksums
from vcodes.shards.hashing import permutation, permutations


def test_an_epoch_is_the_split_as_tensors(store, shards):
    loader = vcodes.load(shards / "train", batch_size=50)
    batches = list(loader)
    assert [len(batch["codes"]) for batch in batches] == [50, 50, 50, 50, 37]
    assert (len(loader), loader.clips) == (5, 237)
    assert sorted(ids(batches)) == sorted(clips_of(store).clip_id)
    assert {name: value.dtype for name, value in batches[0].items()} == {
        "codes": torch.uint8,
        "valid": torch.bool,
        **dict.fromkeys(["label", "task", "clip_id"], torch.int64),
    }
    assert_true_to(store, batches)


def test_unshuffled_order_is_that_of_the_tars(shards):
    stored = [
        row["clip_id"] for tar in stores.tars(shards / "test") for row, *_ in stores.samples(tar)
    ]
    loader = vcodes.load(shards / "test", 10, shuffle=False)
    assert ids(loader) == ids(loader) == stored


def test_order_is_a_function_of_seed_and_epoch(shards):
    loader = vcodes.load(shards / "train", 64, seed=3)
    epochs = [ids(loader) for _ in range(3)]
    assert len({tuple(order) for order in epochs}) == loader.epoch == 3
    other = vcodes.load(shards / "train", 7, seed=3, prefetch=0)
    other.set_epoch(1)
    assert [ids(other), ids(other)] == epochs[1:]
    loader.set_epoch(0)
    next(iter(loader))
    assert ids(loader) == epochs[1]
    assert ids(vcodes.load(shards / "train", seed=4)) not in epochs


def test_orders_are_uniform_and_never_change():
    orders = permutations(24_000, 4, "seed")
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 24
    assert ((counts - 1000) ** 2 / 1000).sum() < 50  # Chi-squared, p = 0.001.
    assert permutation(10, 0, 0).tolist() == [1, 8, 2, 7, 6, 0, 5, 9, 3, 4]


@given(count=st.integers(1, 1100), size=st.integers(1, 40), data=st.data())
def test_a_batch_checksum_finds_the_clip_that_single_ones_find(count, size, data):
    codes = np.random.default_rng(count).integers(256, size=(count, size), dtype=np.uint8)
    checksums = np.array([crc32c(code.tobytes()) for code in codes])
    assert first_mismatch(codes, group_checksums(codes), checksums) is None
    row = data.draw(st.integers(0, count - 1))
    codes[row, data.draw(st.integers(0, size - 1))] ^= data.draw(st.integers(1, 255))
    assert first_mismatch(codes, group_checksums(codes), checksums) == row


@given(
    world_size=st.sampled_from([1, 2, 3, 7, 13]),
    batch_size=st.integers(1, 20),
    shuffle=st.booleans(),
)
def test_ranks_take_equal_steps_and_each_clip_once(store, shards, world_size, batch_size, shuffle):
    loaders = [
        vcodes.load(
            shards / "test", batch_size, shuffle, rank=rank, world_size=world_size, prefetch=0
        )
        for rank in range(world_size)
    ]
    ranks = [list(loader) for loader in loaders]
    sizes = {tuple(len(batch["codes"]) for batch in batches) for batches in ranks}
    assert [len(steps) for steps in sizes] == [len(loaders[0])]
    batches = [batch for batches in ranks for batch in batches]
    assert sorted(ids(batches)) == sorted(clips_of(store, "test").clip_id)
    assert_true_to(store, batches)


def test_drop_last_leaves_only_full_batches(shards):
    loader = vcodes.load(shards / "train", 50, drop_last=True, rank=1, world_size=2)
    assert [int(batch["valid"].sum()) for batch in loader] == [50] * len(loader) == [50, 50]


def global_batches(loaders, steps):
    def endless(loader):
        while True:
            yield from loader

    return [ids(step) for step in islice(zip(*map(endless, loaders), strict=True), steps)]


@given(
    stop=st.integers(0, 12),
    worlds=st.tuples(*[st.sampled_from([1, 2, 3, 6])] * 2),
    options=st.sampled_from([{}, {"balanced": True}, {"task": 2, "replay": 0.5}, {"window": 2}]),
)
def test_a_state_resumes_at_the_next_batch_under_any_world_size(shards, stop, worlds, options):
    def job(size):
        return [
            vcodes.load(shards / "train", 48 // size, rank=rank, world_size=size, **options)
            for rank in range(size)
        ]

    before, after = job(worlds[0]), job(worlds[1])
    taken = global_batches(before, stop)
    assert before[0].state_dict() == before[-1].state_dict()
    for loader in after:
        loader.load_state_dict(json.loads(json.dumps(before[0].state_dict())))
    assert taken + global_batches(after, 14 - stop) == global_batches(job(1), 14)


@pytest.mark.parametrize("stop", [2, 5])
def test_set_epoch_keeps_a_resumed_place(shards, stop):
    loader, resumed, whole = (vcodes.load(shards / "train", 50) for _ in range(3))
    taken = ids(islice(loader, stop))
    resumed.load_state_dict(loader.state_dict())
    assert resumed.epoch == loader.epoch == stop // 5
    for epoch in range(2):
        resumed.set_epoch(epoch)
        taken += ids(resumed)
    assert taken == ids(whole) + ids(whole)


def test_a_state_of_anything_else_is_refused(own_store, own_shards, shard_models):
    state = vcodes.load(own_shards / "train").state_dict()

    def refused(message, split="train", **options):
        with pytest.raises(vcodes.InputError, match=message):
            vcodes.load(own_shards / split, **options).load_state_dict(state)

    refused("global batch of 256, not 8", batch_size=8)
    refused("seed=0, not 1", seed=1)
    refused("selection=", task=0)
    refused("other clips", split="test")
    stores.add_videos(own_store, [100])
    shard(own_store, own_shards)
    refused("other clips")
    stores.change_version(own_store, "v2", shard_models[1])
    shard(own_store, own_shards)
    refused("codes of v1.* of v2")


def test_shards_embed_and_decode_without_their_store(own_store, tmp_path):
    model = own_store.compressor()
    shard(own_store, tmp_path / "written")
    shutil.rmtree(own_store.url)
    loader = vcodes.load((tmp_path / "written").rename(tmp_path / "moved") / "test", version="v1")
    codes = next(iter(loader))["codes"][:6]
    assert (loader.commit, loader.classes) == (own_store.commit, stores.CLASSES)
    assert torch.equal(loader.embed(codes), model.embed(codes))
    assert not loader.embed(codes).requires_grad
    assert torch.equal(loader.decode(codes), model.decode(codes))
    assert torch.equal(loader.embed(codes.unflatten(0, (2, 3))).flatten(0, 1), model.embed(codes))
    with pytest.raises(vcodes.InputError, match="end in the shape"):
        loader.embed(codes[..., :1])


def test_any_column_comes_in_the_batch(own_store, tmp_path):
    stores.add_videos(own_store, [100], nouns=[3, 4], verb=7, note="é" * 600)
    shard(own_store, tmp_path / "shards")
    names = ["video", "start", "take", "nouns", "verb", "note"]
    (batch,) = vcodes.load(tmp_path / "shards/train", columns=names)
    assert (batch["start"].dtype, batch["take"].dtype) == (torch.float64, torch.int64)
    rows = {row["clip_id"]: row for row in own_store.rows().to_pylist()}
    for name in names:
        assert list(batch[name]) == [rows[clip][name] for clip in ids([batch])]
    assert_true_to(own_store, [batch])


def test_splits_are_mixed_only_on_request(shards):
    with pytest.raises(vcodes.InputError, match="holds the splits test, train"):
        vcodes.load(shards)
    assert ids(vcodes.load(shards, split="test")) == ids(vcodes.load(f"{shards}/test/"))
    assert len(set(ids(vcodes.load(shards, split=["train", "test"])))) == 280


def test_a_copy_counts_its_own_epochs(shards):
    loader = vcodes.load(shards / "test")
    twin = copy.deepcopy(loader)
    assert ids(loader) == ids(twin)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": "v4"}, "codes of v1, not v4"),
        ({"batch_size": 0}, "batch_size"),
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"world_size": 2}, "both rank and world_size"),
        ({"split": "test"}, "is the split 'train'"),
        ({"columns": ["colour"]}, "no column 'colour'.*take"),
        ({"label": "fry"}, "no label 'fry'.*wash"),
        ({"task": 7}, "No clip .* task 7"),
        ({"replay": 0.5}, "Give task="),
        ({"replay": 1, "task": 1}, "replay"),
        ({"replay": 0.5, "task": 1, "replay_tasks": [0, 1]}, "in both"),
        ({"balanced": True, "shuffle": False}, "needs shuffle"),
        ({"max_gap": 1}, "Give window="),
        ({"prefetch": -1}, "prefetch"),
    ],
)
def test_bad_options_are_named(shards, options, message):
    with pytest.raises(vcodes.InputError, match=message):
        vcodes.load(shards / "train", **options)


def test_a_wrong_folder_is_named(store, shards, tmp_path):
    for url in (tmp_path / "absent", store.url):
        with pytest.raises(vcodes.InputError, match="holds no shards"):
            vcodes.load(url)
    with pytest.raises(vcodes.InputError, match="no split 'val'"):
        vcodes.load(shards / "val")


def test_a_job_without_its_process_group_is_refused(shards, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(vcodes.InputError, match="init_process_group"):
        next(iter(vcodes.load(shards / "train")))
    assert len(ids(vcodes.load(shards / "train", world_size=1))) == 237


def test_pin_memory_pins_where_there_is_a_gpu(shards):
    (batch,) = vcodes.load(shards / "test", pin_memory=True)
    assert {value.is_pinned() for value in batch.values()} == {torch.cuda.is_available()}
