import os
import sys
import zipfile

import fsspec
import pytest

from vcodes.datasets import find_examples
from vcodes.errors import InputError


def placed(dataset):
    names = [*dataset.classes, None]
    return {row.example: (row.split, names[row.label]) for row in dataset.examples.itertuples()}


@pytest.mark.parametrize(
    "layout",
    [
        {"a.mp4": ("train", None), "b.AVI": ("train", None)},
        {"cat/a.mp4": ("train", "cat"), "dog/2020/a.mp4": ("train", "dog")},
        {"training dog/a.mp4": ("train", "training dog"), "yoga/a.mp4": ("train", "yoga")},
        {"train/cat/a.mp4": ("train", "cat"), "test/cat/a.mp4": ("test", "cat")},
        {"train/train/a.mp4": ("train", "train"), "test/a.mp4": ("test", None)},
        {"train/cat/a.mp4": ("train", "cat"), "unseen/cat/a.mp4": ("unseen", "cat")},
        {"train/a.mp4": ("train", None), "test_hard/a.mp4": ("test_hard", None)},
    ],
)
def test_layouts(root, lay, layout):
    lay(*layout)
    assert placed(find_examples("folder", root)) == layout


@pytest.mark.parametrize(
    "paths",
    [
        ["Training/cat/a.mp4", "Validation Set/dog/b.mp4"],
        ["train_256/cat/a.mp4", "val2017/dog/b.mp4"],
        ["cat/train/a.mp4", "dog/valid/b.mp4"],
    ],
)
def test_other_spellings_of_a_layout_give_the_same_examples(root, lay, paths):
    lay(*paths)
    expected = {"train/cat/a.mp4": ("train", "cat"), "val/dog/b.mp4": ("val", "dog")}
    assert placed(find_examples("folder", root)) == expected


def test_a_root_named_test_does_not_train(root, lay):
    lay("test/cat/a.mp4", "train/cat/a.mp4")
    assert placed(find_examples("folder", root / "test")) == {"test/cat/a.mp4": ("test", "cat")}
    assert "also count as train: test" in find_examples("folder", root / "test/cat").notes[0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_costs_that_file_only(root, lay):
    lay("a.mp4", os.fsdecode(b"caf\xe9.mp4"))
    dataset = find_examples("folder", root)
    assert list(placed(dataset)) == ["a.mp4"]
    assert "not UTF-8" in dataset.notes[0]


@pytest.mark.parametrize(
    ("paths", "doubt"),
    [
        (["car/a.mp4", "train/a.mp4"], "train could be a split, or a class like car"),
        (["ucf/train/cat/a.mp4", "ucf/test/cat/a.mp4"], "names a split below the top"),
        (["seen/cat/a.mp4", "unseen/cat/a.mp4"], "seen could be a split or a class"),
        (["train/cat/a.mp4", "train/val/cat/a.mp4"], "names two splits"),
        (["cat/a.mp4", "holdout/cat/b.mp4"], "holdout could be a split"),
    ],
)
def test_ambiguous_folders_are_refused(root, lay, paths, doubt):
    lay(*paths)
    with pytest.raises(InputError, match=doubt):
        find_examples("folder", root)


def test_the_recipe_settles_a_layout(root, lay, edited):
    lay("car/a.mp4", "train/a.mp4")
    recipe = edited("folder", 'layout = "auto"', 'layout = "Class"')
    assert find_examples(recipe, root).classes == ["car", "train"]


def test_what_is_not_a_video_of_a_split_is_left_out(root, lay):
    lay("train/cat/a.mp4", "train/cat/._a.mp4", ".cache/b.mp4", "__MACOSX/c.mp4")
    lay("train/cat/a.jpg", "loose.mp4")
    dataset = find_examples("folder", root)
    assert dataset.examples["source"].tolist() == [str(root / "train/cat/a.mp4")]
    assert "train/cat/a.jpg" in dataset.notes[0]
    assert "loose.mp4" in dataset.notes[1]


def test_two_files_that_would_share_a_key_are_refused(root, lay):
    lay("val/a.mp4", "validation/a.mp4")
    with pytest.raises(InputError, match=r"validation/a\.mp4"):
        find_examples("folder", root)


def test_links_are_followed_but_not_in_circles(root, lay):
    lay(".disk/a.mp4", "dog/b.mp4")
    (root / "cat").symlink_to(root / ".disk")
    (root / "dog" / "again").symlink_to(root)
    assert list(placed(find_examples("folder", root))) == ["cat/a.mp4", "dog/b.mp4"]


def test_a_root_may_be_a_url(tmp_path):
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(f"{url}/cat/[a] 1.mp4", b"memory")
    with zipfile.ZipFile(tmp_path / "videos.zip", "w") as archive:
        archive.writestr("cat/[a] 1.mp4", b"zip")
    for location, content in [(url, b"memory"), (f"zip://::{tmp_path}/videos.zip", b"zip")]:
        examples = find_examples("folder", location).examples
        assert examples["example"].tolist() == ["cat/[a] 1.mp4"]
        fs, path = fsspec.url_to_fs(examples["source"][0])
        assert fs.cat_file(path) == content


def test_ucf10(real_data):
    dataset = find_examples("folder", real_data / "ucf10")
    assert dataset.examples["split"].value_counts().to_dict() == {"train": 528, "test": 212}
    assert (len(dataset.classes), dataset.tasks, dataset.notes) == (10, ["0"], [])
