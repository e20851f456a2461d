"""REMIND, the orderings, and each comparison method's defining step."""

from collections import Counter
from itertools import combinations, groupby

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special
from sklearn.covariance import oas
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestCentroid
from torch.nn import functional as F

from tests.continual import own_methods
from tests.continual.stopping import assert_stops_change_nothing
from vcodes.continual import streaming
from vcodes.continual.crops import random_boxes, resized_crops
from vcodes.continual.exemplars import class_means, distillation, softened_distillation
from vcodes.continual.methods.bic import fit_correction
from vcodes.continual.methods.exstream import Prototypes
from vcodes.continual.methods.remind import Remind, mixed
from vcodes.continual.methods.slda import Discriminant
from vcodes.continual.methods.unified import margin_loss
from vcodes.continual.reservoir import Reservoir
from vcodes.continual.samples import Batch
from vcodes.store.verify import verify


@pytest.fixture
def stream(small_backbone, tmp_path):
    """Its codes take 4,096 bytes."""
    larger = small_backbone.read_text().replace(
        "codebooks = 8", "codebooks = 32\nsampled_frames = 8"
    )
    (tmp_path / "larger.toml").write_text(larger)
    return {"classifier": "backbone", "backbone": tmp_path / "larger.toml", "base": 2, "tasks": 1}


def blobs(count=600, width=8, classes=4):
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=count)
    noise = random.normal(size=(count, width)) @ random.normal(size=(width, width))
    points = noise + random.normal(size=(classes, width))[labels]
    return torch.tensor(points, dtype=torch.float32), torch.tensor(labels)


def test_remind_learns_a_new_class_and_keeps_the_old(learn, buffer_of, stream):
    options = {"rate": 0.02, "replayed": 8}
    result = learn(method="remind", epochs=30, options=options, **stream)
    forgetful = learn("online", method="online", epochs=30, options={"rate": 0.02}, **stream)
    assert result.train_accuracy > forgetful.train_accuracy + 0.2
    assert result.updates_a_second > 0
    assert len(buffer_of()) == 48
    assert verify(buffer_of().url) == []


def test_remind_evicts_from_the_largest_class_and_commits_at_checkpoints(
    learn, buffer_of, stream, monkeypatch
):
    monkeypatch.setattr(streaming, "CHECKPOINT_CLIPS", 8)
    result = learn(method="remind", epochs=1, budget=100_000, **stream)
    counts = buffer_of().table()["label"].value_counts()
    assert result.buffer_bytes <= 100_000
    assert len(counts) == 3
    assert np.ptp(counts) <= 1 < counts.max() < 16
    assert buffer_of().commit < 20


@pytest.mark.parametrize("method", ["remind", "exstream", "bic", "end-to-end"])
def test_a_stopped_stream_ends_the_same(learn, stream, tmp_path, monkeypatch, method):
    monkeypatch.setattr(streaming, "CHECKPOINT_CLIPS", 6)
    settings = stream | {"method": method, "epochs": 2, "budget": 100_000}
    assert_stops_change_nothing(learn, tmp_path, monkeypatch, settings)


@pytest.mark.parametrize("method", ["remind", "icarl", "slda"])
def test_a_backbone_learns_on_the_base_and_never_after(learn, tmp_path, monkeypatch, method):
    network = "embedding_size = 8\nhidden_sizes = [8, 8, 16, 16]\ndepths = [1, 1, 1, 1]"
    recipe = tmp_path / "scratch.toml"
    recipe.write_text(
        f'architecture = "features"\nfrozen_blocks = 2\ncodebooks = 2\n[network]\n{network}'
    )
    kind, seen = own_methods.watching(method), []
    monkeypatch.setattr(own_methods, "Watched", kind, raising=False)
    kind.trunks = seen
    learn(
        method="tests.continual.own_methods:Watched",
        classifier="backbone",
        backbone=recipe,
        base=2,
        tasks=1,
        epochs=2,
    )
    before_base, after_base, at_end = seen[0], seen[1], seen[3]
    assert before_base != after_base == at_end


@pytest.mark.parametrize("ordering", ["iid", "instance", "class iid", "Class_Instance"])
def test_the_four_orderings(learn, ordering):
    own_methods.Listener.heard.clear()
    result = learn(
        method="tests.continual.own_methods:Listener", ordering=ordering, tasks=2, epochs=0
    )
    first, second = own_methods.Listener.heard
    assert sorted([*first["clip_id"], *second["clip_id"]]) == sorted(
        {*first["clip_id"], *second["clip_id"]}
    )
    assert (len(first), len(second)) == (32, 16)
    by_class, by_video = ordering.lower().startswith("class"), ordering.lower().endswith("instance")
    assert set(first["label"]).isdisjoint(second["label"]) == by_class
    assert (len(list(groupby(first["label"]))) == 2) == by_class
    assert (len(list(groupby(first["video"]))) == 8) == by_video
    assert first.groupby("video")["start"].is_monotonic_increasing.all() == by_video
    assert (result.accuracy_matrix[-1][1] is not None) == by_class
    assert len(result.correct) == 6


@given(st.lists(st.integers(0, 3), max_size=150), st.integers(1, 70), st.integers(0, 99))
def test_the_reservoir_against_a_plain_count(labels, capacity, seed):
    reservoir, random = Reservoir(capacity, 4, np.empty((0, 2), int)), np.random.default_rng(seed)
    counts = Counter()
    for key, label in enumerate(labels):
        reservoir.add(np.array([key, label]), key, label, random)
        counts[label] += 1
        if counts.total() > capacity:
            counts[max(sorted(counts), key=counts.get)] -= 1
    codes, drawn = reservoir.draw(1000, random)
    assert Counter(drawn.tolist()) == +counts
    assert codes[:, 1].tolist() == drawn.tolist()
    assert sorted(codes[:, 0]) == sorted(set(reservoir.ids))


@given(st.integers(1, 9), st.integers(0, 99))
def test_crops_are_those_of_interpolate(side, seed):
    torch.manual_seed(seed)
    grids, (starts, sizes) = torch.randn(6, 3, 2, side, side), random_boxes(6, side)
    cropped = resized_crops(grids, starts, sizes)
    for grid, crop, (top, left), (high, wide) in zip(
        grids, cropped, starts.int(), sizes.int(), strict=True
    ):
        box = grid[..., top : top + high, left : left + wide]
        assert box.shape[2:] == (high, wide)
        torch.testing.assert_close(
            crop, F.interpolate(box, side, mode="bilinear"), atol=1e-4, rtol=0
        )


def test_crops_have_reminds_range():
    torch.manual_seed(0)
    _, sizes = random_boxes(4000, 70)
    assert (sizes.prod(1) / 70**2).aminmax() == pytest.approx((2 / 7, 1), abs=0.02)
    assert (sizes[:, 0] / sizes[:, 1]).aminmax() == pytest.approx((3 / 4, 4 / 3), abs=0.04)


def test_mixup_spares_the_new_sample():
    batch = mixed(Batch(torch.arange(5.0).view(5, 1, 1), torch.eye(5), torch.ones(5)), 0.75)
    assert batch.prepared.flatten().tolist() == [0, 1.5, 2.5]
    assert batch.targets.tolist() == [[1, 0, 0, 0, 0], [0, 0.75, 0, 0.25, 0], [0, 0, 0.75, 0, 0.25]]


def test_the_rate_of_a_class_falls_as_in_the_paper():
    remind = Remind.__new__(Remind)
    vars(remind)["options"] = Remind.Options()
    rates = [remind.rate_after(clips) for clips in (0, 99, 100, 250, 1300, 9999)]
    assert rates == pytest.approx([0.1, 0.1, 0.07017, 0.1 * 0.7017**2, 0.001, 0.001], rel=1e-4)


def test_slda_against_scikit_learn():
    points, labels = blobs(3000)
    ours = Discriminant(4, 8, 1e-4)
    ours.fit(points[:100], labels[:100])
    centred = points[:100] - ours.means[labels[:100]]
    np.testing.assert_allclose(ours.covariance, oas(centred, assume_centered=True)[0], atol=1e-4)
    for point, label in zip(points[100:], labels[100:].tolist(), strict=True):
        ours.update(point, label)
    batch = LinearDiscriminantAnalysis("lsqr", priors=[0.25] * 4).fit(points, labels)
    np.testing.assert_allclose(ours.means, batch.means_, atol=1e-4)
    assert np.linalg.norm(ours.covariance.numpy() - batch.covariance_) < 0.03 * np.linalg.norm(
        batch.covariance_
    )
    assert (ours(points).argmax(1).numpy() == batch.predict(points)).mean() > 0.97


def test_exstream_against_a_list():
    points, _ = blobs(40)
    ours, plain = Prototypes(1, 5, 8), []
    for point in points:
        ours.add(point, 0)
        if len(plain) == 5:
            a, b = min(
                combinations(plain, 2), key=lambda pair: pair[0].mean(0).dist(pair[1].mean(0))
            )
            plain = [torch.cat([a, b]), *(c for c in plain if c is not a and c is not b)]
        plain.append(point[None])
    expected = sorted([len(members), *members.mean(0).tolist()] for members in plain)
    found = sorted(torch.cat([ours.counts.T, ours.vectors[0]], 1).tolist())
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_icarl_predicts_the_nearest_mean_of_unit_features():
    points, labels = blobs()
    centres = NearestCentroid().fit(F.normalize(points), labels).centroids_
    np.testing.assert_allclose(
        class_means(points, labels, 5)[:4], F.normalize(torch.tensor(centres)), atol=1e-5
    )


def test_both_distillations_against_scipy():
    new, old = np.random.default_rng(0).normal(size=(2, 6, 5)) * 3
    taught = special.expit(old)
    binary = -(taught * special.log_expit(new) + (1 - taught) * special.log_expit(-new)).sum(1)
    softened = -(special.softmax(old / 2, 1) * special.log_softmax(new / 2, 1)).sum(1)
    pair = torch.tensor(new), torch.tensor(old)
    np.testing.assert_allclose(
        [distillation(*pair), softened_distillation(*pair)], [binary, softened]
    )


def test_the_margin_of_unified_against_torchs_ranking_loss():
    cosines = torch.tensor([[0.9, 0, 0.1, 0.6, 0.5], [0, 0.2, 0.3, -1, 0.1], [0, 0, 0, 0.9, 0.9]])
    new = torch.tensor([False, False, True, True, True])
    own, rivals = torch.tensor([0.9, 0.9, 0.2, 0.2]), torch.tensor([0.6, 0.5, 0.3, 0.1])
    expected = F.margin_ranking_loss(own, rivals, torch.ones(4), margin=0.5)
    assert margin_loss(cosines, torch.tensor([0, 1, 3]), new) == pytest.approx(expected)


def test_the_correction_of_bic_against_scipy():
    labels, new = np.arange(400) % 4, np.arange(4) >= 2
    logits = np.random.default_rng(0).normal(size=(400, 4)) + 2 * np.eye(4)[labels]
    logits = np.where(new, 3 * logits + 1, logits)

    def loss(values):
        corrected = special.log_softmax(np.where(new, logits * values[0] + values[1], logits), 1)
        return -corrected[np.arange(400), labels].mean() + 0.05 * values[1] ** 2

    found = fit_correction(torch.tensor(logits).float(), torch.tensor(labels), torch.tensor(new))
    assert found == pytest.approx(optimize.minimize(loss, [1, 0]).x, abs=0.01)
