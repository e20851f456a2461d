import pickle

import pytest

from vcodes.datasets import find_examples
from vcodes.errors import InputError
from vcodes.recipe import read_recipe, shipped_recipes

CLASSES = "abcdefg"


@pytest.fixture
def videos(root, lay):
    lay(*(f"{s}/{c}/{n}.mp4" for s in ("train", "test") for c in CLASSES for n in range(2)))
    return root


def tasks_by_class(dataset):
    return {dataset.classes[row.label]: row.task for row in dataset.examples.itertuples()}


def test_a_larger_limit_keeps_the_same_examples_and_more(videos):
    kept = set()
    for limit in range(1, 31):
        examples = set(find_examples("folder", videos, limit=limit).examples["example"])
        assert len(examples) == min(limit, 28)
        assert kept <= examples
        kept = examples


def test_a_limit_spreads_over_classes_and_splits_and_begins_with_train(videos):
    assert find_examples("folder", videos, limit=1).examples["split"].tolist() == ["train"]
    examples = find_examples("folder", videos, limit=14).examples
    assert len(examples.groupby(["split", "label"])) == 14


def test_dealing_gives_the_remainder_to_the_first_task(videos):
    dataset = find_examples("folder", videos, deal_tasks=3)
    assert dataset.tasks == ["0", "1", "2"]
    assert tasks_by_class(dataset) == {"g": 0, "c": 0, "b": 0, "d": 1, "a": 1, "f": 2, "e": 2}
    other = find_examples("folder", videos, deal_tasks=3, seed=1)
    assert tasks_by_class(other) != tasks_by_class(dataset)


def test_dealing_ignores_the_selection_and_what_was_downloaded(root, lay):
    lay("manifest.csv", holding="path,label\n" + "".join(f"{c}.mp4,{c}\n" for c in CLASSES))
    lay("d.mp4", "e.mp4")
    part = find_examples("manifest", root, deal_tasks=3, tasks=[1])
    assert tasks_by_class(part) == {"d": 1}
    assert part.missing.to_numpy().tolist() == [["a.mp4", "no file", 1]]
    assert part.classes == list(CLASSES)


def test_only_numbers_that_are_labels_are_dealt(root, lay):
    lay("manifest.csv", holding="path,label\na.mp4,5\na.mp4,9\n")
    lay("a.mp4")
    assert sorted(find_examples("manifest", root, deal_tasks=2).examples["task"]) == [0, 1]


def test_a_split_may_be_chosen_by_any_spelling(videos):
    assert set(find_examples("folder", videos, splits=["Testing"]).examples["split"]) == {"test"}


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"splits": ["val"]}, "no split 'val'. The splits are test, train"),
        ({"tasks": ["P01"]}, "no task 'P01', only 0"),
        ({"limit": 0}, "--limit must be 1 or more"),
        ({"deal_tasks": 8}, "number of classes, 7, not 8"),
        ({"deal_tasks": 2, "seed": -1}, "--seed must be"),
    ],
)
def test_a_wrong_choice_says_what_there_is(videos, choice, message):
    with pytest.raises(InputError, match=message):
        find_examples("folder", videos, **choice)


@pytest.mark.parametrize("name", shipped_recipes("datasets"))
def test_a_wrong_root_says_what_was_looked_for_and_where(name, root, lay, monkeypatch):
    assert "\n" not in read_recipe("datasets", name)["description"]
    lay("notes.pdf")
    with pytest.raises(InputError, match=rf"Looked for .+ in {root} .* holds notes\.pdf"):
        find_examples(name, root)
    monkeypatch.chdir(root)
    with pytest.raises(InputError, match=rf"{root}/data/\w+.* does not exist"):
        find_examples(name)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fold = 1", "folds = 1", "folds: Extra inputs"),
        ("fold = 1", "fold = 4", "fold: Input should be less than or equal to 3"),
        ('kind = "ucf101"', "", "kind must be one of"),
    ],
)
def test_a_recipe_is_validated(edited, root, old, new, message):
    with pytest.raises(InputError, match=rf"mine\.toml: {message}"):
        find_examples(edited("ucf101", old, new), root)


def test_a_dataset_can_be_sent_to_a_worker(videos):
    dataset = pickle.loads(pickle.dumps(find_examples("folder", videos)))
    assert dataset.label_clips(dataset.examples).equals(find_examples("folder", videos).examples)
