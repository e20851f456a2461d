import pytest

import vcodes
from tests.datasets.image_sets import SYNSETS, core50, imagenet
from vcodes.datasets import find_examples
from vcodes.jobs.sources import sources_of
from vcodes.recipe import ClipSettings
from vcodes.video import cut


def levels(examples):
    sources = sources_of(examples)
    return [c.pixels.mean() for s in sources for c in cut(s, ClipSettings(size=16, frames=1))]


def test_both_layouts_of_imagenet_give_the_same_examples(root):
    kaggle, by_folder = (find_examples("imagenet", imagenet(root / str(n), n)) for n in (0, 1))
    columns = ["example", "label", "split"]
    assert kaggle.examples[columns].equals(by_folder.examples[columns])
    assert kaggle.classes == SYNSETS
    assert kaggle.examples["split"].value_counts().to_dict() == {"train": 6, "val": 3}
    assert levels(kaggle.examples) == pytest.approx(60 * kaggle.examples["label"], abs=2)


def test_validation_images_without_their_table_are_counted(root):
    (imagenet(root) / "LOC_val_solution.csv").unlink()
    found = find_examples("imagenet", root)
    assert set(found.examples["split"]) == {"train"}
    assert "Left out 3 images" in found.notes[0]


def test_core50_takes_a_frame_a_second(root, edited):
    found = find_examples("core50", core50(root))
    assert levels(found.examples) == pytest.approx([0, 200] * 5, abs=2)
    videos = found.examples.drop_duplicates("video").set_index("video")
    assert videos["label"].to_dict() == {
        "s1/o5": 0,
        "s1/o6": 1,
        "s11/o6": 1,
        "s3/o1": 0,
        "s10/o10": 1,
    }
    assert set(videos.index[videos["split"] == "test"]) == {"s3/o1", "s10/o10"}
    assert found.tasks[videos["task"]["s11/o6"]] == "s11"
    objects = find_examples(edited("core50", 'label = "category"', 'label = "object"'), root)
    assert (objects.examples["label"] == objects.examples["object"] - 1).all()
    assert (len(found.classes), len(objects.classes)) == (10, 50)


@pytest.mark.parametrize("recipe", ["imagenet", "core50"])
def test_a_wrong_root_says_what_was_sought(root, lay, recipe):
    lay("cat.jpg")
    with pytest.raises(vcodes.InputError, match="Looked for"):
        find_examples(recipe, root)
