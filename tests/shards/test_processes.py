import json
import multiprocessing
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

import vcodes
from tests.shards import stores
from tests.shards.stores import assert_true_to, clips_of, ids

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def epochs(url, count, **options):
    loader = vcodes.load(url, 20, **options)
    return [ids(loader) for _ in range(count)]


@pytest.mark.parametrize(
    ("workers", "context", "persistent"),
    [
        (0, None, False),
        (1, "fork", False),
        (3, "fork", False),
        (3, "fork", True),
        (2, "spawn", True),
    ],
)
def test_a_dataloader_gives_the_same_batches(store, shards, workers, context, persistent):
    expected = epochs(shards / "train", 7)
    loader = vcodes.load(shards / "train", 20)
    outer = DataLoader(
        loader,
        batch_size=None,
        num_workers=workers,
        multiprocessing_context=context,
        persistent_workers=persistent,
    )
    batches = list(outer)
    assert_true_to(store, batches)
    assert (len(outer), ids(batches)) == (len(batches), expected[0])
    next(iter(outer))
    assert ids(outer) == expected[2]

    loader.set_epoch(5)
    taken = ids(islice(outer, 5))
    state = loader.state_dict(steps_taken=5)
    loader.load_state_dict(state)
    assert taken + ids(outer) == expected[5]
    assert ids(outer) == expected[6]


def test_epochs_advance_whatever_the_workers_and_torch_seed(shards):
    loader = vcodes.load(shards / "test", 20)
    found = []
    for workers in (2, 2, 5, 0, 1, 2):
        torch.manual_seed(0)
        found.append(ids(DataLoader(loader, batch_size=None, num_workers=workers)))
    assert found == epochs(shards / "test", 6)
    with pytest.raises(vcodes.InputError, match="steps_taken"):
        loader.state_dict()


def test_a_loader_sent_to_other_processes_counts_for_each(shards):
    loader = vcodes.load(shards / "test", 20)
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    for _ in range(2):
        process = context.Process(target=lambda: results.put(ids(loader)))
        process.start()
        process.join()
        assert process.exitcode == 0
    assert results.get() == results.get() == ids(loader)


def test_three_torchrun_ranks_share_one_tar(store, tmp_path):
    assert stores.shard(store, tmp_path / "shards", split="test", shard_bytes=10**7).tars == 1
    single = vcodes.load(tmp_path / "shards/test", 12)
    before = ids(islice(single, 1))
    (tmp_path / "state.json").write_text(json.dumps(single.state_dict()))

    stores.torchrun(3, "-m", "tests.shards.rank_job", tmp_path)

    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(3)]
    for name, steps in (("resumed", 3), ("next", 4)):
        assert [len(rank[name]) for rank in ranks] == [steps] * 3
    resumed, following = (
        [
            clip
            for step in zip(*(rank[name] for rank in ranks), strict=True)
            for part in step
            for clip in part
        ]
        for name in ("resumed", "next")
    )
    assert [before + resumed, following] == epochs(tmp_path / "shards/test", 2)
    assert sorted(following) == sorted(clips_of(store, "test").clip_id)

    evaluator = vcodes.Evaluator(single)
    for batch in single:
        evaluator.update(batch, stores.arbitrary_logits(batch))
    assert [rank["evaluation"] for rank in ranks] == [str(evaluator.compute())] * 3
