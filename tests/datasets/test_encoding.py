"""From a download to stored clips, with each frame's time painted in as its brightness."""

import io
import shutil
import tarfile

import av
import numpy as np
import pytest
import torch

import vcodes
from vcodes.video import write_video

SIZE, FRAMES, FPS = 32, 8, 8
LEVELS_A_SECOND = 32
PERIOD = 6
EPIC_HEADER = "narration_id,video_id,start_timestamp,stop_timestamp,verb,noun_class,all_nouns\n"
EPIC_TRAIN = EPIC_HEADER + (
    "P02_101_0,P02_101,00:00:00.50,00:00:02.00,lift,2,\"['lid', 'pan']\"\n"
    "P02_101_1,P02_101,00:00:00.50,00:00:01.25,stir,1,['pan']\n"
)
EPIC_VAL = EPIC_HEADER + "P01_11_0,P01_11,00:00:02.50,00:00:03.50,lift,0,['bowl']\n"


def brightness(times):
    return 24 + LEVELS_A_SECOND * (np.asarray(times) % PERIOD)


def painted(start, stop, rate):
    for level in brightness(np.arange(round(start * rate), round(stop * rate)) / rate):
        yield np.full((SIZE, SIZE, 3), round(level), np.uint8)


def film(path, stop=4, rate=30, start=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(path, painted(start, stop, rate), rate)


def chunks(path, stop, rate):
    for start in range(0, stop, 3):
        film(path / f"{start}.MP4", min(start + 3, stop), 30, start)


def jpegs(stop, rate):
    codec = av.CodecContext.create("mjpeg", "w")
    codec.width, codec.height, codec.pix_fmt = SIZE, SIZE, "yuvj420p"
    for number, pixels in enumerate(painted(0, stop, rate), 1):
        (packet,) = codec.encode(av.VideoFrame.from_ndarray(pixels, "rgb24"))
        yield f"frame_{number:010}.jpg", bytes(packet)


def frame_folder(path, stop, rate):
    path.mkdir(parents=True)
    for name, data in jpegs(stop, rate):
        (path / name).write_bytes(data)


def frame_tar(path, stop, rate):
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w") as tar:
        for name, data in jpegs(stop, rate):
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


@pytest.fixture(scope="module")
def compressor(tmp_path_factory):
    """One that has seen every brightness, fitted once for all the tests."""
    folder = tmp_path_factory.mktemp("fitted")
    for number in range(8):
        film(folder / "videos" / f"{number}.mp4", PERIOD + number / 8, 64, number / 8)
    # Short clips are padded with their last frame, so it must also know pictures that stand still.
    write_video(folder / "videos" / "still.mp4", painted(0, PERIOD, 12), 1)
    store = folder / "codes.zarr"
    vcodes.encode(
        dataset="folder", root=folder / "videos", store=store, size=SIZE, frames=FRAMES, fps=FPS
    )
    return vcodes.open(store).compressor("v1")


@pytest.fixture
def encode(compressor, root, tmp_path):
    """Encode, check that each clip shows the times that its row gives, and return the rows."""
    url = tmp_path / "codes.zarr"
    vcodes.create(url, compressor, size=SIZE, frames=FRAMES, fps=FPS)

    def encode(dataset, **selection):
        vcodes.encode(dataset=dataset, root=root, store=url, workers=1, progress=False, **selection)
        store = vcodes.open(url)
        table = store.table().sort_values(["example", "start"])
        pixels = compressor.decode(torch.as_tensor(store.codes(table["clip_id"])))
        for row, shown in zip(table.itertuples(), pixels.float().mean((1, 2, 3, 4)), strict=True):
            padded = np.minimum(np.arange(FRAMES), row.frames - 1)
            expected = brightness(row.start + padded / FPS).mean()
            assert abs(shown - expected) / LEVELS_A_SECOND < 1 / FPS, row
        return table

    return encode


def rows(table, *columns):
    return table[list(columns)].to_numpy().tolist()


@pytest.mark.parametrize(
    ("layout", "write"),
    [
        ("{p}/videos/{v}.MP4", film),
        ("videos/test/{p}/{v}.MP4", film),
        ("video_ht256px/{p}/{v}.MP4", film),
        ("video_320p_15sec/{p}/{v}.MP4", chunks),
        ("{p}/rgb_frames/{v}.tar", frame_tar),
        ("{p}/rgb_frames/{v}", frame_folder),
        ("frames_rgb_flow/rgb/train/{p}/{v}.tar", frame_tar),
    ],
)
def test_ek100(encode, root, lay, layout, write):
    lay("EPIC_100_train.csv", holding=EPIC_TRAIN)
    lay("EPIC_100_validation.csv", holding=EPIC_VAL)
    for video, rate in [("P01_11", 60), ("P02_101", 50)]:
        write(root / layout.format(p=video[:3], v=video), 4, rate)
    table = encode("ek100")
    assert rows(table, "example", "start", "frames", "label", "task", "split", "verb") == [
        ["P01_11_0", 2.5, 8, 0, 1, "val", "lift"],
        ["P02_101_0", 0.5, 8, 2, 2, "train", "lift"],
        ["P02_101_0", 1.5, 4, 2, 2, "train", "lift"],
        ["P02_101_1", 0.5, 6, 1, 2, "train", "stir"],
    ]
    assert list(table["all_nouns"].iloc[1]) == ["lid", "pan"]


def test_ek100_unlabelled_split_first(encode, root, lay):
    lay("EPIC_100_train.csv", holding=EPIC_TRAIN)
    test = "narration_id,video_id,start_timestamp,stop_timestamp\nP01_101_0,P01_101,1,2\n"
    lay("EPIC_100_test_timestamps.csv", holding=test)
    film(root / "P01_101.MP4")
    film(root / "P02_101.MP4")
    assert rows(encode("ek100", split=["test"]), "label") == [[-1]]
    assert encode("ek100")["label"].tolist() == [-1, 2, 2, 1]


def test_ek100_videos(encode, root, lay):
    lay("EPIC_100_train.csv", holding=EPIC_TRAIN)
    film(root / "P02_101.MP4", 3)
    assert rows(encode("ek100-videos"), "start", "label", "overlap") == [
        [0, 2, 0.5],
        [1, 2, 1],
        [2, -1, 0],
    ]


def test_official_actions_that_start_together_are_both_stored(encode, root, real_data):
    shutil.copyfile(
        real_data / "ek100/EPIC_100_noun_classes.csv", root / "EPIC_100_noun_classes.csv"
    )
    header, *lines = (real_data / "ek100/EPIC_100_validation.csv").read_text().splitlines()
    twins = [line for line in lines if line.startswith(("P28_20_10,", "P28_20_11,"))]
    (root / "EPIC_100_validation.csv").write_text("\n".join([header, *twins]))
    film(root / "P28/videos/P28_20.MP4", 60, 16)
    first = encode("ek100").groupby("example").first()
    assert first.index.tolist() == ["P28_20_10", "P28_20_11"]
    assert (first["start"].nunique(), first["label"].nunique()) == (1, 2)


@pytest.mark.parametrize("edition", [400, 600, 700])
def test_kinetics(encode, root, lay, edition):
    header = "label,youtube_id,time_start,time_end,split\n"
    lay("annotations/train.csv", holding=header + "yoga,-a_b,20,30,train\nyoga,gone,0,10,train\n")
    lay("annotations/val.csv", holding=header + "archery,-a_b,20,30,validate\n")
    lay("train/-a_b_000020_000030.mp4")
    film(root / "replacement/-a_b_000020_000030.mp4", 1)
    assert rows(encode(f"kinetics{edition}"), "split", "label", "start") == [
        ["train", 1, 0],
        ["val", 0, 0],
    ]


@pytest.mark.parametrize(
    ("dataset", "lists"),
    [
        ("folder", {}),
        ("ucf101", {"trainlist01.txt": "run/a.avi 2", "testlist01.txt": "jump/b.avi"}),
        ("hmdb51", {"run_test_split1.txt": "a.avi 1", "jump_test_split1.txt": "b.avi 2"}),
    ],
)
def test_short_videos_a_task_at_a_time(encode, root, lay, dataset, lists):
    for name, text in lists.items():
        lay(name, holding=text)
    film(root / "train/run/a.mp4", 1)
    film(root / "test/jump/b.mp4", 1)
    assert rows(encode(dataset, tasks=2, task=[0]), "split", "label", "task") == [["train", 1, 0]]
    assert rows(encode(dataset, tasks=2), "split", "label", "task") == [
        ["test", 0, 1],
        ["train", 1, 0],
    ]


def test_a_growing_manifest_renumbers_and_repeats_nothing(encode, root, lay):
    film(root / "a.mp4")
    frame_folder(root / "frames", 2, 25)
    lay("still.jpg", holding=next(jpegs(1, 1))[1])
    lay(
        "manifest.csv",
        holding="path,start,stop,label,camera\na.mp4,1.5,2.5,zebra,007\nframes,1,,yak,\n",
    )
    before = encode("manifest")
    later = "still.jpg;;;ant;NA\nframes;00:01;;yak;\na.mp4;1,5;2,5;zebra;007\n"
    lay("manifest.csv", holding="PATH;Start;Stop;Label;Camera\n" + later)
    after = encode("manifest")
    assert rows(after, "video", "start", "frames", "label") == [
        ["a.mp4", 1.5, 8, 1],
        ["frames", 1, 8, 0],
        ["still.jpg", 0, 1, 2],
    ]
    assert after["clip_id"].tolist()[:2] == before["clip_id"].tolist()
    assert after["camera"].dropna().tolist() == ["007", "NA"]
