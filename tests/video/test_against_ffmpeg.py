"""Pictures and timing, against the ffmpeg command. `docs/video.md` states these tolerances."""

import shutil
import subprocess

import av
import numpy as np
import pytest

from tests.video.painted import real_frames
from vcodes.errors import VideoError
from vcodes.recipe import ClipSettings
from vcodes.video import write_video

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")

SIZE = 112
SETTINGS = ClipSettings(size=SIZE)
TOLERANCE = 2  # Mean absolute difference of a frame, in levels of 255.
TONE_MAP = (
    "zscale=t=linear:npl=100,format=gbrpf32le,zscale=p=bt709,"
    "tonemap=hable:desat=0:peak=10,zscale=t=bt709,format=gbrp,"
)
AWKWARD = """
    RATRACE_* bbb_* bear-vp9* bt601_full* bt601_limited* carphone* discard_first* h265_10bits*
    hmdb51_* iibbibb* nasa* sample.avi sample.mkv sample_android* sample_av1* sample_h264.ts
    sample_partially* sample_portrait* testsrc2_mpeg4* testsrc2_odd* video_0* video_90* video_180*
""".split()  # noqa: SIM905


def ffmpeg(*arguments):
    command = ["ffmpeg", "-v", "error", "-nostdin", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True).stdout


def reference(path, prefilter=""):
    filters = (
        f"settb=AVTB,setpts=PTS-STARTPTS-900,fps=25:round=up,{prefilter}"
        "crop='min(iw,round(ih/sar))':'min(ih,round(iw*sar))':exact=1,"
        f"scale={SIZE}:{SIZE}:flags=bilinear"
    )
    raw = ffmpeg("-i", path, "-vf", filters, "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
    return np.frombuffer(raw, np.uint8).reshape(-1, SIZE, SIZE, 3).astype(np.int16)


def distance(frames, others):
    return np.abs(frames - others).mean(axis=(-3, -2, -1))


def assert_matches(path, prefilter=""):
    ours, theirs = np.array(real_frames(path, SETTINGS), np.int16), reference(path, prefilter)
    assert abs(len(ours) - len(theirs)) <= 1
    count = min(len(ours), len(theirs))
    ours, theirs = ours[:count], theirs[:count]
    errors = distance(ours, theirs)
    assert errors.max() < TOLERANCE
    # In slow footage a frame from the wrong moment would pass that, so compare the neighbours.
    assert (errors[1:] < distance(ours[1:], theirs[:-1]) + 0.3).all()
    assert (errors[:-1] < distance(ours[:-1], theirs[1:]) + 0.3).all()


@pytest.mark.parametrize("pattern", AWKWARD)
def test_awkward_files(real_data, pattern):
    (path,) = (real_data / "awkward").glob(pattern)
    assert_matches(path)


def test_real_hdr(real_data):
    assert_matches(real_data / "awkward/hlg10-color-test.mp4", TONE_MAP)


def test_real_sound_alone(real_data):
    with pytest.raises(VideoError, match="no video stream"):
        real_frames(real_data / "awkward/sample_audio_only.mp4")


def colours(width=240, height=160):
    """Smooth, saturated, and unlike any turn or mirror of itself."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return (255 * np.dstack([x, y, (1 - x) * (1 - y)])).astype(np.uint8)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "plain.mp4"
    write_video(path, [colours()] * 2, 25)
    return path


HDR = "-pix_fmt yuv420p10le -colorspace bt2020nc -color_primaries bt2020 -color_trc"


@pytest.mark.parametrize(
    "options",
    [
        "-colorspace bt709",
        "-colorspace bt709 -color_range pc",
        "-pix_fmt yuv422p10le -colorspace bt2020nc",
        "-pix_fmt yuv420p10le -color_range pc",
        "-pix_fmt gray",
        "-color_trc log100",
        "-c:v libx264rgb",
        "-vf setsar=1/2",
        "-c copy -aspect 3:1",
        f"{HDR} smpte2084",
        f"{HDR} arib-std-b67",
    ],
)
def test_colour_and_pixel_shape(plain, tmp_path, options):
    ffmpeg("-i", plain, *options.split(), tmp_path / "made.mp4")
    assert_matches(tmp_path / "made.mp4", prefilter=TONE_MAP if HDR in options else "")


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_turns_and_mirrors(plain, tmp_path, degrees, mirrored):
    with av.open(plain) as source, av.open(tmp_path / "turned.mp4", "w") as turned:
        stream = turned.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees, hflip=mirrored)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                turned.mux(packet)
    assert_matches(tmp_path / "turned.mp4")


def test_an_unconvertible_matrix_is_named(plain, tmp_path):
    ffmpeg("-i", plain, "-colorspace", "ycgco", tmp_path / "made.mp4")
    with pytest.raises(VideoError, match="colour matrix"):
        real_frames(tmp_path / "made.mp4")


def test_avif_is_a_still_image_unless_it_is_in_layers(plain, tmp_path):
    still = "-frames:v", "1", "-cpu-used", "8"
    ffmpeg("-i", plain, *still, tmp_path / "one.avif")
    assert len(real_frames(tmp_path / "one.avif")) == 1
    layers = "-map", "0", "-map", "0", "-pix_fmt:1", "gray"
    ffmpeg("-i", plain, *layers, *still, tmp_path / "two.avif")
    with pytest.raises(VideoError, match="tiles or layers"):
        real_frames(tmp_path / "two.avif")


def test_cover_art_is_no_video(plain, tmp_path):
    inputs = "-f", "lavfi", "-i", "sine=d=0.1", "-i", plain, "-map", "0", "-map", "1"
    cover = "-c:v", "mjpeg", "-frames:v", "1", "-disposition:v", "attached_pic"
    ffmpeg(*inputs, *cover, tmp_path / "song.m4a")
    with pytest.raises(VideoError, match="no video stream"):
        real_frames(tmp_path / "song.m4a")
