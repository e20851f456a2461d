"""Every shipped experiment, on a miniature of its dataset's layout."""

import shutil

import numpy as np
import pytest

import vcodes
from tests.datasets.image_sets import LAYOUTS
from vcodes.continual.experiment import load_experiment
from vcodes.continual.scenario import Scenario
from vcodes.datasets.selection import deal_classes
from vcodes.recipe import shipped_recipes
from vcodes.video import write_video

PAPER = [name for name in shipped_recipes("experiments") if name.startswith(("k700", "ek100"))]
EPIC = "narration_id,video_id,start_timestamp,stop_timestamp,noun_class,all_noun_classes\n"


@pytest.fixture(scope="module")
def miniatures(tmp_path_factory):
    root = tmp_path_factory.mktemp("miniatures")
    blocks = np.random.default_rng(0).integers(256, size=(8, 4, 4, 3), dtype=np.uint8)
    write_video(root / "video.mp4", blocks.repeat(8, 1).repeat(8, 2), 25)

    def lay(path, text=None):
        (path := root / path).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text) if text else shutil.copy(root / "video.mp4", path)

    for split in ("train", "val"):
        rows = [(f"class {n}", f"{split[0] * 10}{n}") for n in range(3)]
        text = "".join(f"{label},{key},0,10,{split}\n" for label, key in rows)
        lay(f"kinetics700/{split}.csv", f"label,youtube_id,time_start,time_end,split\n{text}")
        for label, key in rows:
            lay(f"kinetics700/{split}/{label}/{key}_000000_000010.mp4")
    # As in the real set, one participant has nothing to be judged on, and one is not in train.
    splits = {
        "train": ["P01_01", "P02_01", "P35_101"],
        "validation": ["P01_11", "P02_12", "P18_01"],
    }
    for split, videos in splits.items():
        rows = [f'{v}_0,{v},00:00:00.00,00:00:00.32,{n},"[{n}, 7]"\n' for n, v in enumerate(videos)]
        lay(f"ek100/EPIC_100_{split}.csv", EPIC + "".join(rows))
        for video in videos:
            lay(f"ek100/{video[:3]}/videos/{video}.MP4")
    return root


@pytest.mark.parametrize("name", PAPER)
def test_the_papers_protocols_run(name, miniatures, tmp_path):
    recipe = load_experiment(name, {})
    assert (recipe.compressor[:5], recipe.refresh_via) == ("vqvae", "pixels")
    small = {"size": 32, "frames": 4, "batch_size": 2, "base": 2 * bool(recipe.base), "limit": 6}
    small |= {"tasks": recipe.tasks and (1 if recipe.base else 2)}
    small |= dict.fromkeys(["epochs", "base_epochs", "compressor_base_epochs"], 1)
    root = miniatures / recipe.dataset
    result = vcodes.learn(root=root, out=tmp_path, experiment=name, workers=1, **small)
    store = vcodes.open(tmp_path / "buffer/codes.zarr")
    assert len(store) == 6
    assert len(store.versions) == (1 if recipe.base else len(result.tasks))
    if recipe.dataset == "ek100":
        assert [p for task in result.tasks for p in task] == ["P01", "P02", "P35"]
        assert result.accuracy_matrix[-1][-1] is None
        assert "Left out 1 example of val, whose task is not in train." in result.notes
        assert all((7 in labels) == bool(recipe.labels) for labels in store.table()["labels"])


def test_remind_as_a_baseline_has_the_same_base_and_bytes(miniatures, tmp_path):
    cram, remind = (load_experiment("ek100-pretrained", {"method": m}) for m in ("cram", "remind"))
    assert (remind.base, remind.budget) == (cram.base, cram.budget)
    small = {"size": 32, "frames": 4, "batch_size": 2, "base": 2, "base_epochs": 1, "epochs": 1}
    options = {"root": miniatures / "ek100", "out": tmp_path, "workers": 1, **small}
    result = vcodes.learn(experiment="ek100-pretrained", method="remind", **options)
    assert [stage.buffer_clips for stage in result.stages] == [4, 6]
    assert result.updates_a_second is None


@pytest.mark.parametrize("name", ["imagenet", "core50"])
def test_reminds_protocols_run(name, small_backbone, tmp_path):
    root = LAYOUTS[name](tmp_path / "images")
    small = {"size": 32, "batch_size": 2, "epochs": 1, "tasks": 2, "workers": 1}
    small |= {"base": 1} if name == "imagenet" else {"backbone": small_backbone}
    result = vcodes.learn(root=root, out=tmp_path / "run", experiment=name, **small)
    assert result.stages[-1].buffer_clips == 6
    assert result.updates_a_second > 0


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("k700-scratch", [20] * 35),
        ("k700-pretrained", [400] + [30] * 10),
        ("k700-scratch-45-tasks", [40] + [15] * 44),
        ("k700-pretrained-15-tasks", [400] + [20] * 15),
    ],
)
def test_the_700_classes_are_dealt_as_in_the_paper(name, sizes):
    recipe = load_experiment(name, {})
    assert np.bincount(deal_classes(700, recipe.tasks, 0, recipe.base)).tolist() == sizes


def test_a_holdout_keeps_groups_whole_and_leaves_test_alone(real_data):
    scenario = Scenario(load_experiment("ucf10", {"root": real_data / "ucf10", "holdout": 1 / 3}))
    train, held = (side(range(5))["video"] for side in (scenario.training, scenario.judged))
    assert len(train) + len(held) == 528
    assert held.str.startswith("train/").all()
    groups = [set(videos.str.extract(r"_g(\d+)_")[0]) for videos in (train, held)]
    assert [len(groups[0]), len(groups[1]), len(groups[0] | groups[1])] == [12, 6, 18]


def test_the_layers_of_a_recipe(tmp_path):
    (tmp_path / "base.toml").write_text(
        'dataset = "folder"\nepochs = 3\nmixup = 1\n'
        "[methods.VCLIMB]\nepochs = 4\noptions.frames = 2"
    )
    (tmp_path / "mine.toml").write_text('extends = "base.toml"\nmixup = 2\nepochs = 5')
    assert load_experiment(tmp_path / "mine.toml", {}).epochs == 5
    own = load_experiment(tmp_path / "mine.toml", {"method": "vCLIMB", "options": {"icarl": False}})
    assert (own.epochs, own.mixup, own.options) == (4, 2, {"frames": 2, "icarl": False})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "mine.toml"', "extends itself"),
        ("epochs = 2", "name a --dataset"),
        ('dataset = "folder"\n[methods.gdump]\nepochs = 2', "no method 'gdump'"),
    ],
)
def test_a_wrong_recipe(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(vcodes.InputError, match=message):
        load_experiment(tmp_path / "mine.toml", {})
