"""Every kind of source, whole and broken, and their fingerprints."""

import os
import shutil
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from itertools import islice

import av
import numpy as np
import pytest

from tests.video.painted import SETTINGS, image_bytes, numbers, paint, real_frames, steady, write
from vcodes.errors import InputError, VideoError
from vcodes.recipe import ClipSettings
from vcodes.video import Source, Span, cut, fingerprint, probe, write_video

NOISE = np.random.default_rng(0).integers(0, 256, (20, 64, 64, 3), np.uint8)


def failure(url, **keywords):
    with pytest.raises(VideoError) as caught:
        real_frames(url, **keywords)
    assert str(url) in caught.value.detail
    return caught.value.reason


@pytest.fixture
def frames(tmp_path):
    folder = tmp_path / "frames"
    folder.mkdir()
    for number in range(30):
        codec = "png" if number == 7 else "mjpeg"  # Downloads hold PNGs named .jpg.
        (folder / f"frame_{number + 1}.jpg").write_bytes(image_bytes(paint(number), codec))
    (folder / "._frame_1.jpg").write_bytes(b"macOS")
    (folder / "notes.txt").write_text("no frame")
    return folder


def packed(frames, name="frames.tar"):
    with tarfile.open(frames.parent / name, "w" if name.endswith(".tar") else "w:gz") as tar:
        for file in sorted(frames.iterdir(), reverse=True):
            tar.add(file, f"./{file.name}")
    return frames.parent / name


@pytest.fixture
def chunks(tmp_path):
    folder = tmp_path / "P01_01.MP4"
    folder.mkdir()
    for second, count in (0, 126), (5, 124), (10, 125), (15, 20):  # Real chunks run over and short.
        write(folder / f"{second}.MP4", steady(count), first=25 * second)
    return folder


@pytest.mark.parametrize("name", [None, "frames.tar", "frames.tar.gz"])
def test_frames_are_read_in_natural_order_at_their_rate(frames, name):
    url = packed(frames, name) if name else frames
    assert numbers(url) == list(range(30))
    assert numbers(url, span=Span(0.1, 9), frame_rate=50) == list(range(5, 30, 2))
    assert probe(Source(str(url), frame_rate=60)) == 0.5


def test_chunks_are_joined_by_their_names(chunks):
    assert numbers(chunks) == [*range(249), 248, *range(250, 395)]
    assert numbers(chunks, span=Span(4.92, 5.08)) == [123, 124, 125, 126]
    assert numbers(chunks, span=Span(16)) == []
    assert probe(Source(str(chunks))) == pytest.approx(15.8)


@pytest.mark.parametrize(("lost", "needs_it"), [("0.MP4", Span(1, 2)), ("5.MP4", Span(4, 8))])
def test_a_lost_chunk_fails_the_spans_that_need_it(chunks, lost, needs_it):
    (chunks / lost).unlink()
    assert failure(chunks, span=needs_it) == "truncated"
    assert numbers(chunks, span=Span(11, 11.04)) == [275]


@pytest.mark.parametrize(("name", "codec"), [("a.jpg", "mjpeg"), ("100%d::[1].png", "png")])
@pytest.mark.parametrize("fps", [1, 60])
def test_an_image_is_one_real_frame(tmp_path, name, codec, fps):
    (tmp_path / name).write_bytes(image_bytes(paint(9), codec) + b"appended by a phone")
    assert numbers(tmp_path / name, settings=ClipSettings(size=21, fps=fps)) == [9]


def test_exif_orientation_is_applied(tmp_path):
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
    jpeg = image_bytes(np.rot90(paint(11)).copy())
    tagged = jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:]
    (tmp_path / "1.jpg").write_bytes(tagged)
    assert numbers(tmp_path / "1.jpg") == numbers(tmp_path) == [11]


def test_frames_may_change_size(frames):
    (frames / "frame_2.jpg").write_bytes(image_bytes(paint(1, side=64)))
    assert numbers(frames) == list(range(30))


def test_fine_detail_does_not_alias(tmp_path):
    stripes = np.zeros((330, 330, 3), np.uint8)
    stripes[:, ::2] = 255
    write_video(tmp_path / "stripes.mp4", [stripes], 25)
    assert np.abs(real_frames(tmp_path / "stripes.mp4")[0][1:-1, 1:-1] - 127.5).max() < 8


def test_sources_behind_a_url(frames, chunks, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in [packed(frames), *frames.iterdir(), *chunks.iterdir()]:
            archive.write(file, file.relative_to(tmp_path))
    for name in "frames", "frames.tar", "P01_01.MP4", "P01_01.MP4/5.MP4":
        url = f"zip://{name}::{tmp_path}/all.zip"
        assert numbers(url) == numbers(tmp_path / name)
        assert fingerprint(url) == fingerprint(str(tmp_path / name))


def cut_short(path, fraction):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    return path


@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.99])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        *(
            ("a.mp4", flags)
            for flags in (None, "faststart", "frag_keyframe+empty_moov+skip_trailer")
        ),
        *((name, None) for name in ("a.mkv", "a.avi", "a.ts", "a.m2ts", "a.flv")),
    ],
)
def test_a_truncated_video_is_named_whatever_part_is_asked_for(tmp_path, name, flags, fraction):
    write(tmp_path / name, steady(100), muxer=flags and {"movflags": flags})
    assert numbers(tmp_path / name) == list(range(100))
    assert failure(cut_short(tmp_path / name, fraction), span=Span(0, 0.1)) == "truncated"


@pytest.mark.parametrize("codec", ["mjpeg", "png"])
def test_a_truncated_image(tmp_path, codec):
    (tmp_path / "1.jpg").write_bytes(image_bytes(NOISE[0], codec))
    assert failure(cut_short(tmp_path / "1.jpg", 0.7)) == failure(tmp_path) == "truncated"


@pytest.mark.parametrize("length", [300, 1024, 3000, 4096, 5120, 6144])
def test_a_truncated_tar(frames, length):
    os.truncate(packed(frames), length)
    assert failure(frames.parent / "frames.tar") == "truncated"


def test_damage_inside_a_video(tmp_path):
    write_video(tmp_path / "a.mp4", NOISE, 25)
    data = bytearray((tmp_path / "a.mp4").read_bytes())
    data[len(data) // 2 : len(data) // 2 + 5000] = bytes(5000)
    (tmp_path / "a.mp4").write_bytes(data)
    assert failure(tmp_path / "a.mp4") == "damaged"


def test_a_broadcast_stream_cut_between_packets_but_inside_a_frame(tmp_path):
    write_video(tmp_path / "a.mp4", NOISE, 25)
    with av.open(tmp_path / "a.mp4") as source, av.open(tmp_path / "a.ts", "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in islice(source.demux(), len(NOISE)):
            packet.stream = stream
            copy.mux(packet)
    os.truncate(tmp_path / "a.ts", (tmp_path / "a.ts").stat().st_size - 3 * 188)
    assert failure(tmp_path / "a.ts") == "truncated"


def test_things_that_are_no_video(tmp_path):
    assert failure(tmp_path) == "empty"
    assert failure(tmp_path / "gone.mp4") == "missing"
    assert failure("nonesuch://a.mp4") == "unreadable"
    for name, content, reason in [
        ("a.mp4", b"", "empty"),
        ("a.tar", b"", "empty"),
        ("b.mp4", b"<html>Not found</html>", "unreadable"),
        ("b.tar", b"<html>Not found</html>" * 99, "unreadable"),
        ("b.jpg", b"<html>Not found</html>", "unreadable"),
        ("b.txt", b"Some notes on the data.\n" * 99, "no video stream"),
    ]:
        (tmp_path / name).write_bytes(content)
        assert (name, failure(tmp_path / name)) == (name, reason)
    os.mkfifo(tmp_path / "pipe.mp4")
    assert failure(tmp_path / "pipe.mp4") == "unreadable"


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("other.mp4", steady(5))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    assert failure("list.mp4") == "unreadable"


@pytest.mark.parametrize("side", [8200, 16000])
@pytest.mark.parametrize("codec", ["png", "mjpeg"])
def test_huge_frames_are_refused(tmp_path, codec, side):
    data = bytearray(image_bytes(paint(0), codec))
    if codec == "png":
        data[16:24] = struct.pack(">II", side, side)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    else:
        at = data.index(b"\xff\xc0") + 5
        data[at : at + 4] = struct.pack(">HH", side, side)
        data[-2:-2] = bytes(side * side // 200)  # FFmpeg expects some bits for each block.
    (tmp_path / "1.png").write_bytes(data)
    assert failure(tmp_path / "1.png") == failure(tmp_path) == "too large"


def test_a_fingerprint_follows_content_alone(frames, tmp_path):
    video = tmp_path / "a.mp4"
    write_video(video, np.tile(NOISE, (1, 2, 2, 1)), 25)
    for path, file in (video, video), (frames, frames / "frame_1.jpg"):
        before = fingerprint(str(path))
        assert -(2**63) <= before < 2**63
        os.utime(file, (0, 0))
        copy = (shutil.copytree if path.is_dir() else shutil.copy)(path, f"{path}.moved")
        assert fingerprint(str(path)) == fingerprint(str(copy)) == before
        file.write_bytes(file.read_bytes()[::-1])
        assert fingerprint(str(path)) != before
    with pytest.raises(VideoError, match="missing"):
        fingerprint(str(tmp_path / "gone.mp4"))


def test_a_source_with_no_spans_gives_no_clips(chunks):
    assert list(cut(Source(str(chunks / "0.MP4"), ()), SETTINGS)) == []


@pytest.mark.parametrize("shape", [(32, 48, 3), (33, 47, 3)])
def test_written_videos_keep_their_colour_and_rate(tmp_path, shape):
    write_video(tmp_path / "a.mp4", (np.full(shape, (200, 60, 9), np.uint8) for _ in range(6)), 12)
    assert probe(Source(str(tmp_path / "a.mp4"))) == 0.5
    assert np.abs(np.array(real_frames(tmp_path / "a.mp4")) - [200, 60, 9]).max() <= 4


@pytest.mark.parametrize("size", [8, 9, 18, 100, 110])
def test_every_size_is_filled_to_its_edges(tmp_path, size):
    write_video(tmp_path / "a.mp4", [np.full((48, 64, 3), (40, 200, 120), np.uint8)], 25)
    (frame,) = real_frames(tmp_path / "a.mp4", ClipSettings(size=size))
    assert np.abs(frame - np.array([40, 200, 120])).max() <= 4


@pytest.mark.parametrize("frames", [[], [NOISE[0] / 255], [NOISE[0], NOISE[0, :8]]])
def test_bad_frames_are_not_written(tmp_path, frames):
    with pytest.raises(InputError, match="frame"):
        write_video(tmp_path / "a.mp4", frames, 25)


def test_importing_the_layer_is_light():
    script = "import sys, vcodes.video; print({'torch', 'pandas', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
