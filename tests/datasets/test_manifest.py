import json
import shutil

import fsspec
import numpy as np
import pytest

from vcodes.datasets import find_examples
from vcodes.errors import InputError


@pytest.fixture
def read(root, lay):
    def read(text, name="manifest.csv", **selection):
        lay("a.mp4", "b.mp4")
        lay(name, holding=text)
        return find_examples("manifest", root / name, **selection)

    return read


def test_a_path_is_enough(read, root):
    dataset = read("path\na.mp4\ngone.mp4\n")
    row = dataset.examples.iloc[0]
    assert row[["source", "start", "label", "task", "split"]].tolist() == [
        str(root / "a.mp4"),
        0,
        -1,
        0,
        "train",
    ]
    assert np.isnan(row["stop"])
    assert (dataset.classes, dataset.tasks, dataset.notes) == ([], ["0"], [])
    assert dataset.missing.to_numpy().tolist() == [["gone.mp4", "no file", 1]]


def test_whole_numbers_keep_their_value(read):
    dataset = read("path,label,task\na.mp4,3.0,2\nb.mp4,,0\n")
    assert dataset.examples[["label", "task"]].to_numpy().tolist() == [[3, 2], [-1, 0]]
    assert (dataset.classes, dataset.tasks) == (["0", "1", "2", "3"], ["0", "1", "2"])


@pytest.mark.parametrize("task", ["day10", "DAY10", 1, "1"])
def test_tasks_count_in_order_and_are_chosen_by_name_or_number(read, task):
    dataset = read("path,task\na.mp4,day10\nb.mp4,day2\n", tasks=[task])
    assert dataset.tasks == ["day2", "day10"]
    assert dataset.examples["video"].tolist() == ["a.mp4"]


def test_keys_survive_a_move_and_absolute_paths(read, root, tmp_path):
    keys = read(f"path\n{root}/a.mp4\nfile://{root}/b.mp4\n").examples["example"].tolist()
    read("path\nb.mp4\n./a.mp4\n")
    moved = shutil.move(root, tmp_path / "moved")
    assert find_examples("manifest", moved).examples["example"].tolist() == keys


def test_paths_may_be_urls_frames_and_images(read, root, lay, tmp_path):
    url = f"memory://{tmp_path.name}/c.mp4"
    fsspec.filesystem("memory").pipe(url, b"")
    lay("frames/1.jpg", "shots.tar", "still.png", "../outside.mp4")
    rows = [
        "frames/,",
        "shots.tar,12.5",
        "still.png,",
        f"{url},30",
        "../outside.mp4,",
        "memory://x.mp4,",
    ]
    dataset = read("path,frame rate\n" + "\n".join(rows))
    examples = dataset.examples.set_index("video")
    assert examples["frame_rate"].dropna().to_dict() == {"frames": 25, "shots.tar": 12.5}
    assert examples["source"][url] == url
    assert (tmp_path / "outside.mp4").samefile(examples["source"]["../outside.mp4"])
    assert dataset.missing["video"].tolist() == ["memory://x.mp4"]


def test_a_manifest_at_a_url_finds_its_videos_there(tmp_path):
    url, names = f"memory://{tmp_path.name}", [f"clips/{n:02}.mp4" for n in range(20)]
    files = {f"{url}/{name}": b"" for name in names[1:]}
    table = "\n".join(["path", *(f"../{name}" for name in names)]).encode()
    fsspec.filesystem("memory").pipe(files | {f"{url}/lists/Manifest.TSV": table})
    dataset = find_examples("manifest", f"{url}/lists")
    assert dataset.examples["source"].tolist() == list(files)
    assert len(dataset.missing) == 1


def test_other_columns_are_carried_in_their_types(read):
    rows = [
        {
            "path": "a.mp4",
            "n": 1,
            "ok": True,
            "tags": ["x"],
            "box": {"w": 1},
            "_id": "7",
            "frames": 9,
        },
        {"path": "b.mp4", "video": "second"},
    ]
    dataset = read("\n".join(map(json.dumps, rows)), "manifest.jsonl")
    carried = dataset.examples.iloc[:, 9:]
    assert carried.iloc[0].dropna().to_dict() == {
        "n": 1, "ok": True, "tags": ["x"], "box": '{"w": 1}', "id": "7", "manifest_frames": 9,
    }  # fmt: skip
    assert carried.iloc[1].dropna().to_dict() == {"manifest_video": "second"}
    assert "The column frames is stored as manifest_frames." in dataset.notes


def test_rows_that_differ_in_anything_are_different_examples(read):
    dataset = read("path,label,note\na.mp4,x,1\na.mp4,y,1\na.mp4,y,2\na.mp4,x,1\n")
    assert dataset.examples["example"].nunique() == len(dataset.examples) == 3
    assert "Ignored 1 repeated row: 5." in dataset.notes


def test_an_example_column_is_the_key(read):
    assert read("path,example\na.mp4,007\na.mp4,7\n").examples["example"].tolist() == ["007", "7"]
    with pytest.raises(InputError, match="row 3: example 'x' is also the name"):
        read("path,example\na.mp4,x\nb.mp4,x\n")


def test_held_out_rows_never_pass_for_train(read):
    splits = read("path,split\na.mp4,Hold out\nb.mp4,trainval\n").examples["split"]
    assert splits.tolist() == ["hold-out", "trainval"]
    assert read("path\na.mp4\n", "clips_test.csv").examples["split"].tolist() == ["test"]


@pytest.mark.parametrize(
    "column", ["subset training testing", "part train holdout", "set val test", "is_test 0 1"]
)
def test_splits_under_another_heading_are_refused(read, column):
    name, first, second = column.split()
    with pytest.raises(InputError, match=f"its column {name} names splits"):
        read(f"path,{name}\na.mp4,{first}\nb.mp4,{second}\n")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("path,split\na.mp4,train\na.mp4,test\n", "more than one split: a.mp4 (test, train)"),
        ("path\na.mp4\ntest/c.mp4\n", "these also count as train: test"),
        ("path,start,duration\na.mp4,1,2\n", "Not read as times: duration"),
        ("path,label\na.mp4,1\nb.mp4,NA\n", "some are not numbers: NA"),
    ],
)
def test_likely_mistakes_are_noted(read, text, note):
    assert note in " ".join(read(text).notes)


def test_the_recipe_names_the_columns(root, lay, edited):
    lay("a.mp4")
    lay("manifest.csv", holding="path,label,action\na.mp4,old,run\n")
    dataset = find_examples(edited("manifest", '["label", "class"]', '["Action"]'), root)
    assert dataset.classes == ["run"]
    assert dataset.examples["manifest_label"].tolist() == ["old"]


def test_two_manifests_in_a_folder_are_refused(root, lay):
    lay("manifest.csv", "manifest.jsonl")
    with pytest.raises(InputError, match=r"manifest\.csv and manifest\.jsonl"):
        find_examples("manifest", root)


def test_no_file_at_all_is_an_error(read):
    with pytest.raises(InputError, match=r"none of the 1 selected video .* c\.mp4 .* relative"):
        read("path\nc.mp4\n")
