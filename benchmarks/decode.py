"""Decoding 1080p H.264 at 59.94 fps: PyAV alone, the decoder pool, and the whole `vcodes encode`.

    python benchmarks/decode.py --data DIR [--only speed|memory] [--b-frames 0] [--work DIR]

DIR holds `ek100/mosaic_1080p.mp4`, whose footage is encoded again and looped. Without B-frames
every frame is a reference and none can be skipped, which is the worst case. Memory needs Linux.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
from inputs import looped_video

from vcodes.recipe import ClipSettings
from vcodes.video import DecoderPool, Done, Source, Span

CORES = os.cpu_count()
VCODES = Path(sys.executable).with_name("vcodes")
ACTION_SECONDS = 3  # About the mean of EK-100's actions.


def timed(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def decode_alone(video, threads):
    with av.open(video) as container:
        codec = container.streams.video[0].codec_context
        codec.thread_type, codec.thread_count = "AUTO", threads
        for _ in container.decode(video=0):
            pass


def decode_in_pool(video, spans):
    with DecoderPool(ClipSettings(), CORES) as pool:
        for _, event in pool.run([Source(str(video), spans)]):
            if isinstance(event, Done) and event.error:
                raise event.error


def command(verb, video, spans, store):
    manifest = store.with_suffix(".csv")
    rows = (f"{video},{span.start},{span.stop}\n" for span in spans)
    manifest.write_text("path,start,stop\n" + "".join(rows))
    return [VCODES, *verb.split(), "--dataset", "manifest", "--root", manifest, "--store", store]


def encode_command(trained, video, spans):
    """`vcodes encode` into a fresh copy of a store that has a compressor."""
    store = trained.with_name("filled.zarr")
    shutil.rmtree(store, ignore_errors=True)
    shutil.copytree(trained, store)
    return command("encode", video, spans, store)


def run(arguments):
    result = subprocess.run(arguments, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)


def train(video, work, size):
    store = work / f"trained-{size}.zarr"
    shutil.rmtree(store, ignore_errors=True)
    run(command(f"train --version v1 --size {size}", video, [Span(0, 8)], store))
    return store


def measure_speed(footage, work, seconds, b_frames):
    path = work / f"1080p-{seconds}s-{b_frames}b.mp4"
    video = looped_video(footage, path, seconds, (1920, 1080), Fraction(60000, 1001), b_frames)
    trained = train(video, work, 224)
    print(f"{seconds} s of 1080p59.94 with {b_frames} B-frames on {CORES} cores, start-up included")
    alone = min(timed(decode_alone, video, threads) for threads in (0, 2 * CORES + 1))

    def show(name, taken):
        rates = f"{seconds / taken:5.1f}× real time {alone / taken:5.0%} of decoding alone"
        print(f"{name:28}{taken:6.1f} s {rates}", flush=True)

    show("PyAV decoding alone", alone)
    starts = range(ACTION_SECONDS, seconds - ACTION_SECONDS, 3 * ACTION_SECONDS)
    third = tuple(Span(start, start + ACTION_SECONDS) for start in starts)
    for coverage, spans in ("all", (Span(0, seconds),)), ("a third", third):
        show(f"pool, {coverage}", timed(decode_in_pool, video, spans))
        show(f"vcodes encode, {coverage}", timed(run, encode_command(trained, video, spans)))


def tree_bytes(process):
    """Memory of a process and its children, with shared pages counted once."""
    total = 0
    with suppress(OSError, IndexError):  # It may end while it is being read.
        rollup = Path(f"/proc/{process}/smaps_rollup").read_text()
        total = 1024 * int(rollup.split("Pss:")[1].split()[0])
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(map(tree_bytes, children.read_text().split()))
    return total


def measure_memory(footage, work):
    print("Peak memory of vcodes encode and its workers: 320×180 video, 64 px clips")
    video = looped_video(footage, work / "60s.mp4", 60, (320, 180), Fraction(25), 3)
    trained = train(video, work, 64)
    for seconds in 60, 3600:
        video = looped_video(
            footage, work / f"{seconds}s.mp4", seconds, (320, 180), Fraction(25), 3
        )
        arguments = encode_command(trained, video, [Span(0, seconds)])
        peak = 0
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, tree_bytes(process.pid))
                time.sleep(0.1)
        if process.returncode:
            sys.exit(process.returncode)
        print(f"{seconds // 60:3} min {peak / 1e6:6.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--seconds", type=int, default=72, help="a multiple of 72")
    parser.add_argument("--b-frames", type=int, default=3)
    parser.add_argument("--work", type=Path, help="keeps the made videos for the next run")
    options = parser.parse_args()
    footage = options.data / "ek100/mosaic_1080p.mp4"
    with tempfile.TemporaryDirectory() as temporary:
        work = (options.work or Path(temporary)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        if options.only != "memory":
            measure_speed(footage, work, options.seconds, options.b_frames)
        if options.only != "speed":
            measure_memory(footage, work)


if __name__ == "__main__":
    main()
