import pickle
import shutil

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from vcodes.datasets import find_examples
from vcodes.errors import InputError

HEADER = (
    "narration_id,video_id,start_timestamp,stop_timestamp,"
    "verb,verb_class,noun_class,all_nouns,all_noun_classes\n"
)
TRAIN = HEADER + (
    "P02_101_1,P02_101,00:00:05.00,00:00:06.00,stir,1,0,['bowl'],[0]\n"
    "P02_101_0,P02_101,00:00:00.50,00:00:02.00,lift,0,2,\"['lid', 'pan:big']\",\"[2, 1]\"\n"
)
VAL = HEADER + "P01_11_0,P01_11,00:01:00.25,00:01:02.00,lift,0,1,['pan'],[1]\n"
NOUNS = "id,key\n2,lid\n0,bowl\n1,pan\n"
LAYOUTS = {
    "{p}/videos/{v}.MP4": "",
    "videos/test/{p}/{v}.MP4": "",
    "video_ht256px/{p}/{v}.mp4": "",
    "video_320p_15sec/{p}/{v}.MP4": "/0.MP4",
    "{p}/rgb_frames/{v}.tar": "",
    "{p}/rgb_frames/{v}": "/frame_0000000001.jpg",
    "frames_rgb_flow/rgb/train/{p}/{v}.tar": "",
}


@pytest.fixture
def epic(root, lay):
    lay("labels/EPIC_100_train.csv", holding=TRAIN)
    lay("labels/EPIC_100_validation.csv", holding=VAL)
    lay("labels/EPIC_100_noun_classes.csv", holding=NOUNS)
    return root


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_actions(epic, lay, layout):
    for video in ("P01_11", "P02_101"):
        p = video[:3]
        lay(layout.format(p=p, v=video) + LAYOUTS[layout])
        lay(f"{p}/flow_frames/{video}.tar", f"frames_rgb_flow/flow/train/{p}/{video}.tar")
    dataset = find_examples("ek100", epic)
    columns = ["example", "start", "stop", "label", "task", "split", "verb", "all_noun_classes"]
    assert [list(row) for row in dataset.examples[columns].itertuples(index=False)] == [
        ["P01_11_0", 60.25, 62, 1, 1, "val", "lift", [1]],
        ["P02_101_0", 0.5, 2, 2, 2, "train", "lift", [2, 1]],
        ["P02_101_1", 5, 6, 0, 2, "train", "stir", [0]],
    ]
    assert dataset.examples["source"][0] == str(epic / layout.format(p="P01", v="P01_11"))
    rates = dataset.examples["frame_rate"].dropna().tolist()
    assert rates == ([60, 50, 50] if "frames" in layout else [])
    assert (dataset.classes, dataset.tasks[1]) == (["bowl", "pan", "lid"], "P01")
    assert dataset.notes == [
        "The test split is left out: no annotation file is named EPIC_100_test_timestamps."
    ]


def test_which_copy_is_read(epic, lay, edited):
    lay("videos/P01_11.MP4", "frames/P01_11.tar", "frames/P01_11/frame_0000000001.jpg")
    dataset = find_examples("ek100", epic)
    assert dataset.examples["source"].tolist() == [str(epic / "videos/P01_11.MP4")]
    assert dataset.missing.to_numpy().tolist() == [["P02_101", "no file", 2]]
    frames = find_examples(edited("ek100", 'prefer = "videos"', 'prefer = "frames"'), epic)
    assert frames.examples["source"].tolist() == [str(epic / "frames/P01_11.tar")]


def test_verbs_as_labels_named_by_number(epic, lay, edited):
    lay("P02_101.MP4")
    dataset = find_examples(edited("ek100", 'label = "noun"', 'label = "verb"'), epic)
    assert dataset.examples["label"].tolist() == [0, 1]
    assert dataset.classes == [str(number) for number in range(97)]


def test_choices_that_cannot_be_met(epic, lay):
    lay("P01_11.MP4")
    with pytest.raises(InputError, match=r"no split 'test'.*EPIC_100_test_timestamps"):
        find_examples("ek100", epic, splits=["test"])
    with pytest.raises(InputError, match=r"no task 'P01', only P02 \(2\)"):
        find_examples("ek100", epic, splits=["train"], tasks=["P01"])
    with pytest.raises(InputError, match="a whole video holds many classes"):
        find_examples("ek100-videos", epic, deal_tasks=2)


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("labels/EPIC_100_train.csv", TRAIN + VAL, "row 2: narration_id 'P01_11_0' also names"),
        ("labels/EPIC_100_validation.csv", VAL.replace(",0,1,", ",0,3,"), "noun_class '3' is not"),
        ("labels/EPIC_100_validation.csv", VAL.replace("[1]", "1"), "not a list"),
        ("old/EPIC_100_validation.csv", TRAIN, "differ, and either could be"),
    ],
)
def test_faulty_annotations(epic, lay, path, text, message):
    lay(path, holding=text)
    with pytest.raises(InputError, match=message):
        find_examples("ek100", epic)


def clips_of(dataset, spans):
    clips = dataset.examples.iloc[[0] * len(spans)]
    return clips.assign(start=[span[0] for span in spans], stop=[span[1] for span in spans])


def test_whole_videos_are_labelled_by_overlap(epic, lay):
    lay("P02_101.MP4")
    dataset = pickle.loads(pickle.dumps(find_examples("ek100-videos", epic)))
    assert dataset.examples[["example", "start", "label"]].to_numpy().tolist() == [
        ["P02_101", 0, -1]
    ]
    clips = dataset.label_clips(clips_of(dataset, [(0, 2), (2, 4), (1.75, 5.75)]))
    assert clips["label"].tolist() == [2, -1, 0]
    assert clips["overlap"].tolist() == [0.75, 0, 0.1875]
    assert clips["all_nouns"].tolist() == [["lid", "pan:big"], pd.NA, ["bowl"]]
    assert clips["verb"].isna().tolist() == [False, True, False]


SPANS = st.lists(st.tuples(st.integers(0, 20), st.integers(1, 8)), min_size=1, max_size=6)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(SPANS, SPANS)
def test_overlap_agrees_with_counting_seconds(root, lay, actions, clips):
    rows = [f"a{n},P01_01,{a},{a + size},v,0,{n},[],[]\n" for n, (a, size) in enumerate(actions)]
    lay("EPIC_100_train.csv", holding=HEADER + "".join(rows))
    lay("P01_01.MP4")
    dataset = find_examples("ek100-videos", root)
    labelled = dataset.label_clips(clips_of(dataset, [(a, a + size) for a, size in clips]))
    for (start, size), clip in zip(clips, labelled.itertuples(), strict=True):
        seconds = set(range(start, start + size))
        shared = [len(seconds & set(range(a, a + length))) for a, length in actions]
        best = min(range(len(actions)), key=lambda n: (-shared[n], actions[n][0]))
        assert clip.label == (best if shared[best] else -1)
        assert clip.overlap == pytest.approx(shared[best] / size, abs=1e-6)


def test_the_official_files(real_data, root, lay):
    for path in (real_data / "ek100").glob("*.csv"):
        shutil.copyfile(path, root / path.name.replace("uda_source_", ""))
    videos = pd.read_csv(root / "EPIC_100_video_info.csv")["video_id"]
    lay(*(f"{video[:3]}/videos/{video}.MP4" for video in videos))
    dataset = find_examples("ek100", root)
    examples = dataset.examples.set_index("example")
    assert examples["split"].value_counts().to_dict() == {
        "train": 16115,
        "test": 13092,
        "val": 9668,
    }
    assert (len(dataset.classes), dataset.classes[2], dataset.notes) == (300, "plate", [])
    assert dataset.missing.empty
    assert set(examples.loc[examples["split"] == "test", "label"]) == {-1}
    assert examples["start"]["P28_20_10"] == examples["start"]["P28_20_11"]

    official = pd.read_csv(root / "EPIC_100_validation.csv", index_col="narration_id")
    ours = examples.loc[official.index]
    assert ours["label"].tolist() == official["noun_class"].tolist()
    assert [str(nouns) for nouns in ours["all_nouns"]] == official["all_nouns"].tolist()
    assert [dataset.tasks[task] for task in ours["task"]] == official["participant_id"].tolist()
    stops = pd.to_timedelta(official["stop_timestamp"]).dt.total_seconds()
    assert (ours["stop"] - stops).abs().max() < 1e-6
    assert len(find_examples("ek100-videos", root, splits=["val"]).examples) == 138
