import json
import shutil

import pandas as pd
import pytest

from vcodes.datasets import find_examples
from vcodes.errors import InputError

ROWS = [
    ("yoga", "-a_b_000001", 5, 15, "train"),
    ("hurling (sport)", "twice______", 0, 10, "train"),
    ("yoga", "twice______", 30, 40, "train"),
    ("blowing one's nose", "twice______", 60, 70, "validate"),
]


def as_csv(rows):
    lines = (",".join(map(str, row)) for row in rows)
    return "\n".join(["label,youtube_id,time_start,time_end,split", *lines])


def as_json(rows):
    entries = (
        f'"{key}": '
        + json.dumps({"annotations": {"label": label, "segment": span}, "subset": split})
        for label, key, *span, split in rows
    )
    return "{" + ",".join(entries) + "}"


@pytest.fixture
def kinetics(root, lay):
    lay("annotations/train.csv", holding=as_csv(ROWS[:3]))
    lay("annotations/val.csv", holding=as_csv(ROWS[3:]))
    return root


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize(
    "layout",
    ["{split}/{full}.mp4", "{split}/{label}/{full}.mp4", "videos/{split}_256/{plain}/{key}.mkv"],
)
def test_every_layout_gives_the_same_examples(root, lay, layout, form):
    write = as_csv if form == "csv" else as_json
    lay(f"kinetics700_train.{form}", holding=write(ROWS[:3]))
    lay(f"validate.{form}", holding=write(ROWS[3:]))
    paths = [
        layout.format(
            split=split, label=label, key=key, full=f"{key}_{start:06}_{end:06}",
            plain=label.translate(str.maketrans(" ", "_", "()'")),
        )
        for label, key, start, end, split in ROWS
    ]  # fmt: skip
    lay(*paths, "train/._-a_b_000001_000005_000015.mp4")
    dataset = find_examples("kinetics700", root)
    assert dataset.examples[["example", "label", "start"]].to_numpy().tolist() == [
        ["kinetics700/train/-a_b_000001_000005_000015", 2, 0],
        ["kinetics700/train/twice_______000000_000010", 1, 0],
        ["kinetics700/train/twice_______000030_000040", 2, 0],
        ["kinetics700/val/twice_______000060_000070", 0, 0],
    ]
    assert dataset.examples["source"].tolist() == [str(root / path) for path in paths]
    assert "1 YouTube id in more than one split: twice______ (train, val)." in dataset.notes


@pytest.mark.parametrize("name", ["-a_b_000001_000005_000015", "-a_b_000001"])
def test_a_replacement_supersedes_the_original(kinetics, lay, name):
    replacement = f"replacement/replacement_for_corrupted_k400/{name}.mp4"
    lay("train/-a_b_000001_000005_000015.mp4", replacement)
    sources = find_examples("kinetics400", kinetics).examples["source"]
    assert sources.tolist() == [str(kinetics / replacement)]


def test_a_file_named_by_id_is_never_given_to_the_wrong_clip(kinetics, lay):
    lay("train/twice______.mp4", "val/twice______.mp4", "test/-a_b_000001.mp4")
    dataset = find_examples("kinetics400", kinetics)
    assert dataset.examples["source"].tolist() == [str(kinetics / "val/twice______.mp4")]
    assert ["alone" in reason for reason in dataset.missing["reason"]] == [False, True, True]


def test_annotations_without_any_video(kinetics):
    with pytest.raises(InputError, match=r"none of the 4 selected videos.*Looked for <id>"):
        find_examples("kinetics400", kinetics)


def test_a_row_trains_only_if_its_file_and_its_column_agree(root, lay):
    lay("train.csv", holding=as_csv(ROWS[2:]))
    lay("val.csv", holding=as_csv(ROWS[:1]))
    lay(*(f"{key}_{start:06}_{end:06}.mp4" for _, key, start, end, _ in ROWS))
    assert find_examples("kinetics400", root).examples["split"].tolist() == ["val", "train", "val"]


def test_one_clip_under_two_splits_or_labels_is_as_many_examples(root, lay):
    lay("train.csv", holding=as_csv([ROWS[0], ROWS[0], ("zumba", *ROWS[0][1:])]))
    lay("val.csv", holding=as_csv(ROWS[:1]))
    lay("train/-a_b_000001_000005_000015.mp4", "val/-a_b_000001_000005_000015.mp4")
    examples = find_examples("kinetics600", root).examples
    assert (len(examples), examples["example"].nunique(), examples["source"].nunique()) == (3, 3, 1)


def test_another_edition_is_not_read(root, lay):
    lay("k700-2020/annotations/val.csv", "kinetics-700_val.csv", holding=as_csv(ROWS))
    with pytest.raises(InputError, match="Looked for annotation files"):
        find_examples("kinetics400", root)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("val.csv", as_csv([("yoga", "#NAME?", 0, 10, "val")]), "row 2: youtube_id '#NAME\\?'"),
        ("val.csv", as_csv([("", "abc", 0, 10, "val")]), "row 2: label is empty"),
        ("val.json", '{"abc": {"subset": "val"}}', "'abc' lacks"),
        ("val.json", "[]", "not a JSON object keyed by"),
    ],
)
def test_faulty_annotations(root, lay, name, text, message):
    lay(name, holding=text)
    with pytest.raises(InputError, match=message):
        find_examples("kinetics400", root)


@pytest.mark.parametrize(
    ("edition", "name", "rows"),
    [(400, "kinetics-400_val.csv", 19906), (700, "kinetics-700_2020_val.csv", 34198 + 70000)],
)
def test_the_official_files(real_data, root, lay, edition, name, rows):
    for path in (real_data / "kinetics").glob("*.csv"):
        shutil.copyfile(path, root / path.name)
    official = pd.read_csv(root / name, keep_default_na=False)[::40]
    labels = {
        f"{row.youtube_id}_{row.time_start:06}_{row.time_end:06}": row.label
        for row in official.itertuples()
    }
    lay(*(f"val/{video}.mp4" for video in labels))
    dataset = find_examples(f"kinetics{edition}", root)
    assert {
        row.video: dataset.classes[row.label] for row in dataset.examples.itertuples()
    } == labels
    assert len(dataset.examples) + dataset.missing["examples"].sum() == rows
    names = (real_data / "kinetics" / f"label_map_k{edition}.txt").read_text().splitlines()
    assert dataset.classes == names
