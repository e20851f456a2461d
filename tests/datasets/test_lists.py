import shutil

import pytest

from vcodes.datasets import find_examples
from vcodes.errors import InputError

TRAIN = "JumpRope/v_JumpRope_g08_c01.avi 3\nHandstandPushups/v_HandStandPushups_g09_c02.avi 1\n"
TEST = "JumpingJack/v_JumpingJack_g01_c01.avi\n"
CLASSES = ["HandstandPushups", "JumpingJack", "JumpRope"]
FILES = [
    "HandStandPushups/v_HandstandPushups_g09_c02.avi",
    "videos/v_JumpRope_g08_c01.mp4",
    "test/JumpingJack/v_JumpingJack_g01_c01.avi",
]


@pytest.mark.parametrize(
    "train",
    [
        TRAIN,
        "\ufeff" + TRAIN.replace("\n", " \r\n\r\n"),
        "Training list\n" + TRAIN.replace(" ", ",").replace("/", "\\"),
    ],
)
def test_ucf101(root, lay, train):
    lay("lists/trainlist01.txt", holding=train)
    lay("lists/testlist01.txt", holding=TEST)
    lay(*FILES)
    dataset = find_examples("ucf101", root)
    assert dataset.classes == CLASSES
    assert dataset.examples[["source", "label", "split", "group"]].to_numpy().tolist() == [
        [str(root / FILES[0]), 0, "train", 9],
        [str(root / FILES[1]), 2, "train", 8],
        [str(root / FILES[2]), 1, "test", 1],
    ]


def test_another_fold_with_its_class_index(root, lay, edited):
    lay("trainlist01.txt", holding=TRAIN)
    lay("testlist02.txt", holding=TRAIN)
    lay("classInd.txt", holding="2 HandstandPushups\n1 JumpRope\n")
    lay(*FILES)
    dataset = find_examples(edited("ucf101", "fold = 1", "fold = 2"), root)
    assert dataset.examples[["label", "split"]].to_numpy().tolist() == [[1, "test"], [0, "test"]]
    assert dataset.examples["example"].equals(find_examples("ucf101", root).examples["example"])


def test_a_video_in_both_lists_is_two_examples_and_is_reported(root, lay):
    lay("trainlist01.txt", "testlist01.txt", holding=TEST)
    lay(*FILES)
    dataset = find_examples("ucf101", root)
    assert dataset.examples["example"].nunique() == 2
    assert "1 video in more than one split" in dataset.notes[0]


@pytest.mark.parametrize(
    ("recipe", "name", "text", "message"),
    [
        ("ucf101", "testlist01.txt", "v_JumpRope_g01_c01.avi\n", "row 1: expected Class/file.avi"),
        ("ucf101", "classInd.txt", "1 JumpRope\n", "lacks HandstandPushups"),
        ("hmdb51", "run_test_split1.txt", "a.avi 1\n#b.avi 3\n", "row 2: expected a file and 0,"),
    ],
)
def test_faulty_lists(root, lay, recipe, name, text, message):
    lay("trainlist01.txt", holding=TRAIN)
    lay(name, holding=text)
    with pytest.raises(InputError, match=rf"{name}.* {message}"):
        find_examples(recipe, root)


def test_hmdb51(root, lay):
    lay("splits/run_test_split1.txt", holding="#1_[a];b.avi 1 \r\nsame.avi 2 \r\nunused.avi 0 \r\n")
    lay("splits/run_test_split2.txt", holding="same.avi 1\n")
    lay("splits/brush_hair_test_split1.txt", holding="same.avi 1\n")
    lay("run/#1_[a];b.avi", "run/same.avi", "run/unused.avi")
    dataset = find_examples("hmdb51", root)
    assert dataset.classes == ["brush_hair", "run"]
    assert dataset.examples[["video", "label", "split"]].to_numpy().tolist() == [
        ["run/#1_[a];b", 1, "train"],
        ["run/same", 1, "test"],
    ]
    assert dataset.missing["video"].tolist() == ["brush_hair/same"]


def test_the_official_ucf101_lists(real_data, root):
    shutil.copytree(
        real_data / "ucf101-lists", root, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    root.chmod(0o755)
    (root / "videos").symlink_to(real_data / "ucf10")
    dataset = find_examples("ucf101", root)
    assert (len(dataset.examples), len(dataset.missing)) == (740, 13320 - 740)
    for row in dataset.examples.itertuples():
        assert f"/{row.split}/{dataset.classes[row.label]}/" in row.source
    (root / "classInd.txt").unlink()
    assert find_examples("ucf101", root).classes == dataset.classes
