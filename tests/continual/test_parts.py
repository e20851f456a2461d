import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from vcodes.compressors import new_compressor
from vcodes.compressors.quality import psnr
from vcodes.continual import metrics
from vcodes.continual.classifiers import SmallClassifier
from vcodes.continual.exemplars import herding_order
from vcodes.continual.experiment import Experiment
from vcodes.continual.footage import Footage
from vcodes.continual.memo import Memo
from vcodes.continual.pixel_buffer import PixelBuffer
from vcodes.continual.s3d import S3D
from vcodes.continual.samples import Curriculum, Samples
from vcodes.datasets import find_examples
from vcodes.recipe import ClipSettings
from vcodes.video.packing import read_h264, read_jpeg, write_h264, write_jpeg


def clips(labels, task=0, first=0):
    ids = np.arange(len(labels)) + first
    columns = {"video": "v", "example": "v", "start": ids * 1.0, "frames": 1, "task": task}
    return pd.DataFrame(
        {"clip_id": ids, "label": labels, "labels": [[n] for n in labels]} | columns
    )


def test_forgetting_by_both_formulas():
    matrix = [[0.8, None, None], [0.9, 0.7, None], [0.6, 0.75, 0.9]]
    assert metrics.forgetting(matrix) == pytest.approx(0.125)
    assert metrics.forgetting_since_learnt(matrix) == pytest.approx(0.075)
    assert metrics.backward_transfer(matrix) == pytest.approx(-0.075)
    assert metrics.mean_over_tasks(matrix[-1]) == pytest.approx(0.75)
    assert metrics.forgetting([[0.5, 0.4]]) is None
    unjudged = [[0.8, None, None], [0.9, None, None], [0.6, None, 0.9]]
    assert metrics.forgetting(unjudged) == pytest.approx(0.3)


def test_s3d_has_the_published_size():
    model = S3D(torch.zeros(1, 32, 224, 224, 3, dtype=torch.uint8), 400, ClipSettings())
    assert sum(parameter.numel() for parameter in model.parameters()) == 8_320_048


@pytest.mark.parametrize("recipe", [None, "default", "vqvae-50", "vqvae-256", "vqvae-475"])
def test_s3d_ends_at_seven_by_seven_on_pixels_and_codes(recipe):
    settings = ClipSettings()
    inputs = torch.zeros(1, *settings.shape, dtype=torch.uint8)
    if recipe:
        compressor = new_compressor(recipe, settings)
        inputs = compressor.embed(torch.zeros(1, *compressor.code_shape(settings), dtype=torch.int))
    model = S3D(inputs, 5, settings).to("meta")
    frames = 1 if recipe == "default" else 4
    assert model.body(model.prepare(inputs).to("meta")).shape == (1, 1024, frames, 7, 7)


@given(st.integers(8, 40), st.integers(1, 20), st.booleans())
def test_the_small_classifier_takes_any_clip(size, frames, appearance):
    pixels = torch.randint(256, (2, frames, size, size, 3), dtype=torch.uint8)
    model = SmallClassifier(pixels[:1], 5, appearance)
    assert model(model.prepare(pixels)).isfinite().all()
    if size % 8 == 0:  # so the flip of its grid is exact
        flipped = model.prepare(pixels.flip(3))
        torch.testing.assert_close(flipped, model.prepare(pixels).flip(4), atol=1e-2, rtol=0)


@given(st.integers(0, 1000), st.integers(1, 12))
def test_herding_is_the_greedy_choice(seed, count):
    features = torch.randn(count, 5, generator=torch.Generator().manual_seed(seed)).double()
    order, unit = herding_order(features).tolist(), F.normalize(features)
    assert sorted(order) == list(range(count))
    for taken in range(count):
        errors = [(unit[[*order[:taken], n]].mean(0) - unit.mean(0)).norm() for n in order[taken:]]
        assert errors[0] <= min(errors) + 1e-9


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 60))
def test_tasks_share_a_pixel_buffer_equally(tmp_path_factory, sizes, room):
    buffer = PixelBuffer(tmp_path_factory.mktemp("buffer") / "b.sqlite", room * 8 + 7, "task")

    def pack(rows):
        return [key.to_bytes(8) for key in rows["clip_id"].tolist()]

    for task, size in enumerate(sizes):
        for _ in range(2):  # as a resumed run does
            buffer.offer(task, clips([0] * size, task, first=100 * task), pack)
    table = buffer.table
    assert buffer.held() == (len(table), 8 * min(room, sum(sizes)))
    assert buffer.read(table) == pack(table)
    kept = np.bincount(table["task"], minlength=len(sizes))
    assert all(count >= min(size, kept.max() - 1) for count, size in zip(kept, sizes, strict=True))
    assert (table["clip_id"] % 100 < kept[table["task"]]).all()  # the first ones stay


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(2, 9), st.integers(0, 99))
def test_an_epoch_is_whole_or_balanced(labels, batch_size, seed):
    curriculum = Curriculum([Samples(clips(labels), None)], None, 4, 0)

    def order(balance):
        experiment = Experiment(dataset="", batch_size=batch_size, balance=balance)
        return curriculum.order(experiment, 0, np.random.default_rng(seed)).ravel()

    assert set(order("none")) == set(range(len(labels)))
    counts = np.bincount(np.array(labels)[order("label")], minlength=4)[sorted(set(labels))]
    assert np.ptp(counts) <= 1


@given(st.integers(0, 700))
def test_a_memo_keeps_copies_within_its_bytes(room):
    values, memo = torch.randn(10, 2, 3, 4).movedim(-1, 1), Memo(room)
    kept = [memo.keep(key, value) for key, value in enumerate(values)]
    assert sum(kept) == room // values[0].nbytes
    expected = values.clone()
    values.zero_()
    assert all(memo.get(key).equal(expected[key]) for key in range(sum(kept)))
    assert memo.get(sum(kept)) is None


def test_time_order_keeps_replay_in_between():
    parts = [Samples(clips([0] * 20), None), Samples(clips([1] * 20, task=1, first=20)[::-1], None)]
    curriculum = Curriculum(parts, None, 2, 0)
    experiment = Experiment(dataset="", batch_size=4, in_time=True)
    drawn = curriculum.table.iloc[curriculum.order(experiment, 1, np.random.default_rng(0)).ravel()]
    assert drawn.query("task == 1")["start"].tolist() == list(range(20, 40))
    assert not drawn.query("task == 0")["start"].is_monotonic_increasing
    assert drawn["task"].diff().abs().sum() > 5


def test_a_batch_spreads_its_target_over_all_labels():
    table = clips([0, 1]).assign(labels=[[0, 2], [1]])
    samples = Samples(table, lambda rows: torch.tensor(rows["clip_id"].tolist()), weight=0.5)
    batch = Curriculum([samples], lambda inputs: inputs, 3, 0).batch(np.array([1, 0, 1]))
    assert batch.prepared.tolist() == [1, 0, 1]
    assert batch.targets.tolist() == [[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]]
    assert batch.weights.tolist() == [0.5] * 3


def test_a_clip_read_alone_is_the_one_cut_from_the_whole(real_data, footage):
    examples = find_examples("folder", real_data / "ucf10", limit=6).examples
    table = footage.clips_of(examples).sample(frac=1, random_state=0)
    assert len(set(table["frames"])) > 1
    assert Footage(footage.pool, footage.ranks, 0).pixels(table).equal(footage.pixels(table))


@pytest.mark.parametrize("side", [31, 32])
@pytest.mark.parametrize(
    ("write", "read", "levels"),
    [(write_jpeg, read_jpeg, (20, 90)), (write_h264, read_h264, (40, 10))],
)
def test_packed_frames_come_back(write, read, levels, side):
    coarse = torch.rand(5, 3, 3, 3, generator=torch.Generator().manual_seed(0)) * 255
    frames = F.interpolate(coarse, side, mode="bilinear").byte().movedim(1, -1).contiguous()
    low, high = (write(frames.numpy(), level) for level in levels)
    assert len(low) < len(high)
    assert psnr([torch.tensor(read(high))], [frames], [5]) > 28
    assert read(low).shape == frames.shape
