from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import torch

import vcodes
from tests.shards.stores import arbitrary_logits, clips_of


def evaluated(evaluator, batches):
    for batch in batches:
        evaluator.update(batch, arbitrary_logits(batch))
    return evaluator.compute()


@pytest.mark.parametrize("window", [None, 3])
def test_figures_equal_a_plain_loop_over_examples(store, shards, window):
    options = {"world_size": 5, "window": window}
    loaders = [vcodes.load(shards / "train", 7, rank=rank, **options) for rank in range(5)]
    result = evaluated(vcodes.Evaluator(loaders[0]), [b for loader in loaders for b in loader])

    top1, top5, by_class, by_task = [], [], defaultdict(list), defaultdict(list)
    for _, clips in clips_of(store).groupby("example"):
        batch = {name: torch.tensor(clips[name].tolist()) for name in ("clip_id", "label")}
        ranking = arbitrary_logits(batch).softmax(1).mean(0).argsort(descending=True).tolist()
        label, task = clips.label.iloc[0], clips.task.iloc[0]
        for hits in (top1, by_class[label], by_task[task]):
            hits.append(ranking[0] == label)
        top5.append(label in ranking[:5])
    assert 0 < result.accuracy == np.mean(top1) < result.top5_accuracy == np.mean(top5)
    assert result.mean_class_accuracy == pytest.approx(np.mean([*map(np.mean, by_class.values())]))
    assert result.task_accuracy == {task: np.mean(hits) for task, hits in by_task.items()}
    assert (result.examples, result.expected, result.clips, result.complete) == (48, 48, 237, True)


def test_it_says_what_it_did_not_score(store, shards):
    loader = vcodes.load(shards / "test", 10)
    batch = next(iter(loader))
    table = clips_of(store, "test")
    shares = table.clip_id.isin(batch["clip_id"].tolist()).groupby(table.example).mean()
    result = evaluated(vcodes.Evaluator(loader, expected=12), [batch])
    assert (result.examples, result.partial) == (sum(shares > 0), sum((shares > 0) & (shares < 1)))
    assert not result.complete
    assert f"on {result.examples} of 12 examples" in str(result)


def test_a_table_another_column_and_unlabelled_clips():
    table = pd.DataFrame(
        {"clip_id": [5, 6, 7, 8, 9], "example": [*"aaabc"], "verb": [1, 1, 1, 0, None]}
    ).assign(video="v", task=0)
    evaluator = vcodes.Evaluator(table, label="verb")
    batch = {"clip_id": torch.tensor([5, 6, 7, 8, 9, 8]), "valid": torch.arange(6) < 5}
    # Two clips lean to class 0 and one is sure of class 1. The padding would put b right.
    logits = torch.tensor([[0.1, 0], [0.1, 0], [0, 5], [0, 1], [9, 0], [99, 0]])
    evaluator.update(batch, logits)
    result = evaluator.compute()
    assert (result.accuracy, result.examples, result.expected, result.clips) == (0.5, 2, 2, 4)


def test_mistakes_are_refused(shards):
    loader = vcodes.load(shards / "test")
    evaluator, (batch,) = vcodes.Evaluator(loader), loader
    with pytest.raises(vcodes.InputError, match="no scores yet"):
        evaluator.compute()
    with pytest.raises(vcodes.InputError, match="at least 4 classes"):
        evaluator.update(batch, torch.zeros(43, 3))
    with pytest.raises(vcodes.InputError, match="not one of this evaluator's"):
        evaluated(evaluator, vcodes.load(shards / "train"))
    with pytest.raises(vcodes.InputError, match="scored 2 times"):
        evaluated(evaluator, [batch, batch])
    evaluator.reset()
    evaluator.update(batch, torch.full((43, 4), torch.nan))
    with pytest.raises(vcodes.InputError, match="NaN"):
        evaluator.compute()
    evaluator.reset()
    assert evaluated(evaluator, [batch]).complete
