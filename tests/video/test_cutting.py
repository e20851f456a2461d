"""Cutting by timestamp, against a model, in every kind of stream that skipping treats apart."""

import random
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.video.painted import SETTINGS, SIZE, number_on, numbers, on_screen, steady, write
from vcodes.errors import InputError, VideoError
from vcodes.recipe import ClipSettings
from vcodes.video import Crop, Source, Span, cut, movie, packets, probe, read_clips
from vcodes.video.cutting import loose_clips
from vcodes.video.pictures import Scaler

NTSC = Fraction(60000, 1001)
SECONDS = 24
GROUPS = "keyint=40:bframes=3:b-adapt=0:scenecut=0"
X264 = {"crf": "10", "preset": "veryfast", "x264-params": GROUPS}
MPEG = {"g": "30", "bf": "2", "qmax": "3", "sc_threshold": "1000000000"}
GAPS = random.Random(0).choices([10, 20, 40, 70, 900], [9, 9, 9, 9, 1], k=400)
UNEVEN = [Fraction(time, 1000) for time in accumulate(GAPS, initial=0)]


def decoding_order(packet):
    packet.pts = packet.dts = packet.dts + 2


def false_keyframe(packet):
    packet.is_keyframe = packet.is_keyframe or packet.dts % 10 == 0


STREAMS = {
    "ntsc.mp4": {"rate": NTSC, "options": X264},
    "open-groups.mp4": {"options": X264 | {"x264-params": f"{GROUPS}:open-gop=1"}},
    "one-keyframe.mkv": {"options": X264 | {"x264-params": "keyint=infinite:scenecut=0"}},
    "no-b-frames.mp4": {"options": X264 | {"x264-params": "keyint=40:bframes=0"}},
    "rolling-refresh.mp4": {"options": X264 | {"x264-params": "keyint=40:intra-refresh=1"}},
    "fragments.mp4": {"options": X264, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "uneven.mp4": {"options": X264, "times": UNEVEN},
    "uneven.mkv": {"options": X264, "times": UNEVEN},
    "late.mkv": {"options": X264, "times": [time + 10 for time in steady(600)]},
    "disordered.mp4": {"options": X264, "alter": decoding_order},
    "false-keyframes.mp4": {"codec": "mpeg4", "options": MPEG, "alter": false_keyframe},
    "broadcast.ts": {"options": X264},
    "bare.h264": {"options": X264},
    "h264.avi": {"options": X264},
    "mpeg4.avi": {"codec": "mpeg4", "options": MPEG},
    "mpeg2.ts": {"codec": "mpeg2video", "options": MPEG},
    "hevc.mp4": {
        "codec": "libx265",
        "options": {"crf": "10", "preset": "ultrafast", "x265-params": f"{GROUPS}:log-level=none"},
    },
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "40", "crf": "10", "cpu-used": "8"}},
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Gives a stream's path, the time of each frame, its end, and each frame's pixels."""
    folder, made = tmp_path_factory.mktemp("painted"), {}

    def video(name):
        if name not in made:
            rate = STREAMS[name].get("rate", 25)
            recipe = {"times": steady(int(SECONDS * rate), rate)} | STREAMS[name]
            path = write(folder / name, **recipe)
            times = [float(time - recipe["times"][0]) for time in recipe["times"]]
            scale = Scaler(SIZE, Crop())
            with av.open(path) as container:
                pixels = [scale(frame, 1.0) for frame in container.decode(video=0)]
            assert [number_on(frame) for frame in pixels] == list(range(len(times)))
            made[name] = path, times, times[-1] + float(1 / rate), pixels
        return made[name]

    return video


@st.composite
def spans(draw):
    start = draw(st.integers(0, 100 * SECONDS + 100)) / 100
    length = draw(st.integers(0, 150) | st.integers(0, 150) | st.none())
    if length is None:
        return Span(max(start, SECONDS - 3))
    return Span(start, start + length / 100)


@pytest.mark.parametrize("name", STREAMS)
@given(
    spans=st.lists(spans(), min_size=1, max_size=4),
    fps=st.sampled_from([25, 0.5, 7, 30]),
    threads=st.sampled_from([1, 3]),
)
def test_spans_get_the_very_pixels_of_decoding_everything(videos, name, spans, fps, threads):
    path, times, end, pixels = videos(name)
    clips = list(loose_clips(Source(path, tuple(spans)), SIZE, 8, fps, movie.Effort(threads)))
    for index, span in enumerate(spans):
        own = [clip for clip in clips if clip.span == index]
        frames = [frame for clip in own for frame in clip.pixels[: clip.frames]]
        expected = on_screen(times, end, span, fps)
        assert [number_on(frame) for frame in frames] == expected
        assert all(map(np.array_equal, frames, (pixels[number] for number in expected)))
        assert [clip.place for clip in own] == list(range(len(own)))
        assert all(clip.start == pytest.approx(span.start + clip.place * 8 / fps) for clip in own)
        assert all(clip.frames == 8 for clip in own[:-1])


@pytest.fixture
def work(monkeypatch):
    """Counts the packets read, the frames decoded and the passes made."""
    counts = {"read": 0, "decoded": 0, "passes": 0}

    def count(owner, method, key, amount):
        original = getattr(owner, method)

        def counted(*arguments):
            result = original(*arguments)
            counts[key] += amount(result)
            return result

        monkeypatch.setattr(owner, method, counted)

    count(packets.Packets, "_read", "read", int)
    count(movie._Decoder, "_decode", "decoded", len)
    count(movie._Decoder, "pictures", "passes", lambda _: 1)
    return counts


@pytest.mark.parametrize(
    "name", ["ntsc.mp4", "open-groups.mp4", "late.mkv", "hevc.mp4", "vp9.webm", "broadcast.ts"]
)
def test_gaps_are_not_decoded_and_indexed_gaps_are_not_read(videos, work, name):
    path, times, *_ = videos(name)
    assert len(list(cut(Source(path, (Span(22, 22.3), Span(1, 1.3))), SETTINGS))) == 2
    assert work["passes"] == 1
    assert work["decoded"] < 120
    assert work["read"] < len(times) / 2 or name.endswith(".ts")


def test_overlapping_spans_share_one_pass_that_skips_frames_nothing_needs(videos, work):
    path, times, *_ = videos("ntsc.mp4")
    list(cut(Source(path, (Span(), Span(2, 20), Span())), SETTINGS))
    assert work["passes"] == 1
    assert SECONDS * 25 < work["decoded"] < 0.8 * len(times)


def test_a_short_clip_is_padded_with_its_last_frame(videos):
    (clip,) = cut(Source(videos("no-b-frames.mp4")[0], (Span(0.1 + 0.1, 0.32),)), SETTINGS)
    assert (clip.frames, clip.pixels.shape, clip.pixels.dtype) == (3, SETTINGS.shape, np.uint8)
    assert [number_on(frame) for frame in clip.pixels] == [5, 6, 7, 7, 7, 7, 7, 7]


def test_joined_broadcast_streams_play_on(tmp_path):
    for first in 0, 50:
        write(tmp_path / f"{first}.ts", steady(50), first=first, options=X264)
    joined = tmp_path / "joined.ts"
    joined.write_bytes((tmp_path / "0.ts").read_bytes() + (tmp_path / "50.ts").read_bytes())
    assert numbers(joined) == list(range(100))
    assert numbers(joined, span=Span(3, 3.1)) == [75, 76, 77]


def test_a_recording_that_starts_between_keyframes_starts_at_the_next(videos, tmp_path):
    whole = Path(videos("broadcast.ts")[0]).read_bytes()
    (tmp_path / "tail.ts").write_bytes(whole[188 * 20 :])
    assert numbers(tmp_path / "tail.ts", span=Span(0, 0.1)) == [40, 41, 42]


def test_a_timestamp_days_ahead_is_refused_rather_than_filled_in(tmp_path):
    path = write(tmp_path / "leap.mkv", [0, 1, 500_000])
    with pytest.raises(VideoError, match=r"damaged.*over an hour"):
        numbers(path)


@pytest.mark.parametrize("name", ["ntsc.mp4", "late.mkv", "broadcast.ts", "bare.h264", "h264.avi"])
def test_probe_gives_the_length(videos, name):
    path, _, end, _ = videos(name)
    assert probe(Source(path)) == pytest.approx(end, abs=0.1)


def test_read_clips_gives_tensors(videos):
    import torch

    path = videos("no-b-frames.mp4")[0]
    clips = list(read_clips(path, size=24, frames=4, fps=5, start=1, stop=2))
    assert [(clip.start, clip.frames) for clip in clips] == [(1, 4), (1.8, 1)]
    assert (clips[0].pixels.dtype, clips[0].pixels.shape) == (torch.uint8, (4, 24, 24, 3))
    same = cut(Source(path, (Span(1, 2),)), ClipSettings(size=24, frames=4, fps=5))
    assert np.array_equal(clips[0].pixels.numpy(), next(same).pixels)


@pytest.mark.parametrize(
    "bad",
    [
        *({"size": 0}, {"frames": 2.5}, {"fps": float("nan")}, {"path": 7}),
        *({"start": -1}, {"start": float("nan")}, {"start": "0:01"}, {"start": 2, "stop": 1}),
    ],
)
def test_read_clips_refuses_bad_arguments_before_it_is_iterated(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        read_clips(**{"path": "a.mp4"} | bad)
