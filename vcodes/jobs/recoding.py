"""New codes for stored clips: from their old codes, or from their videos where those exist."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from vcodes.compressors import Compressor
from vcodes.compressors.base import Transcoder
from vcodes.compressors.quality import psnr
from vcodes.datasets import Dataset, find_examples
from vcodes.errors import InputError
from vcodes.jobs.coding import code_sources
from vcodes.jobs.runtime import ModelRunner, pick_device, worker_count
from vcodes.jobs.sources import sources_of, video_bounds
from vcodes.membership import among
from vcodes.recipe import Location
from vcodes.store import Store
from vcodes.store.columns import clip_ids
from vcodes.store.segments import with_column
from vcodes.store.state import Segment
from vcodes.video import DecoderPool

_SAMPLE_CLIPS = 24
_SAMPLE_SEGMENTS = 8
WRECKED_PSNR = 20.0
_WRECKED_SHARE = 0.5  # of the clips' own variance, which catches dim or flat footage too


@dataclass(frozen=True)
class Trial:
    psnr: float | None  # None where a version has no decoder
    wrecked: bool


def transcoder(old: Compressor, new: Compressor, via: str) -> Transcoder:
    """Via `pixels` it takes no short cut between the two."""
    return Compressor.transcoder(new, old) if via == "pixels" else new.transcoder(old)


@dataclass
class Recoder:
    store: Store
    old: Compressor
    new: Compressor
    runner: ModelRunner
    via: str
    videos: tuple[Dataset, DecoderPool] | None = None

    def __post_init__(self) -> None:
        self._transcode = transcoder(self.old, self.new, self.via)

    def trial(self, segments: list[Segment]) -> Trial:
        """How far the new decodings of a sample are from the old."""
        if not self.old.decodes and not self.videos:
            self.old.decode(self.store.segment_codes(segments[0], np.arange(1)))  # says why not
        if not (self.old.decodes and self.new.decodes):
            return Trial(None, wrecked=self.old.decodes)
        spread = np.linspace(0, len(segments) - 1, min(len(segments), _SAMPLE_SEGMENTS))
        clips: list[tuple[np.ndarray, int]] = []
        for segment in (segments[number] for number in spread.astype(int)):
            count = min(segment.live, -(-_SAMPLE_CLIPS // len(spread)))
            chosen = np.linspace(0, segment.live - 1, count).astype(int)
            codes = self.store.segment_codes(segment, np.flatnonzero(segment.alive())[chosen])
            frames = self.store.segment_rows(segment, ["frames"])["frames"].to_numpy()[chosen]
            clips += zip(codes[:, None], frames.tolist(), strict=True)
        scores, variances = np.stack(list(self.runner.map(self._compare, clips))).T
        errors = 255**2 / 10 ** (scores / 10)
        lost = errors.mean() > _WRECKED_SHARE * variances.mean() + 4
        return Trial(float(scores.mean()), bool(scores.mean() < WRECKED_PSNR or lost))

    def recode(self, segment: Segment) -> tuple[pa.Table, np.ndarray]:
        """The live rows of a segment, with `refreshes` brought up to date, and their new codes."""
        rows = self.store.segment_rows(segment)
        codes = np.empty(
            (len(rows), *self.new.code_shape(self.store.settings)), self.new.code_dtype
        )
        fresh = (
            self._from_videos(rows, codes, *self.videos)
            if self.videos
            else np.zeros(len(rows), bool)
        )
        if len(rest := np.flatnonzero(~fresh)):
            if not self.old.decodes:
                raise InputError(
                    f"{segment.version} has no decoder, and the video {rows['video'][rest[0]]} is "
                    "gone or has changed. Put it back or evict its clips, and run this again."
                )
            old = self.store.segment_codes(segment)
            parts = np.split(
                rest, range(self.runner.batch_clips, len(rest), self.runner.batch_clips)
            )
            batches = (torch.from_numpy(old[part]) for part in parts)
            for part, new in zip(parts, self.runner.map(self._transcode, batches), strict=True):
                codes[part] = new
        refreshes = np.where(fresh, 0, rows["refreshes"].to_numpy() + 1)
        return with_column(rows, "refreshes", pa.array(refreshes)), codes

    def _compare(self, clip: tuple[np.ndarray, int]) -> torch.Tensor:
        codes, frames = torch.from_numpy(clip[0]), clip[1]
        before, after = self.old.decode(codes), self.new.decode(self._transcode(codes))
        return torch.stack([psnr(before, after, [frames])[0], before[:, :frames:4].float().var()])

    def _from_videos(
        self, rows: pa.Table, codes: np.ndarray, dataset: Dataset, pool: DecoderPool
    ) -> np.ndarray:
        """Fill in the clips whose file and place are still those that were encoded."""
        fresh = np.zeros(len(rows), bool)
        stored = rows.select(["clip_id", "_source", "start", "frames"]).to_pylist()
        row_of = {tuple(clip.values()): row for row, clip in enumerate(stored)}
        examples = dataset.examples
        examples = examples[among(examples["example"], rows["example"])]
        keys = examples["example"].tolist()
        videos = code_sources(sources_of(examples), pool, self.runner, self.new)
        for first, coded in zip(video_bounds(examples)[:-1], videos, strict=True):
            places = np.array([clip.place for clip in coded.clips])
            ids = clip_ids((keys[first + clip.span] for clip in coded.clips), places).tolist()
            for clip_id, clip in zip([] if coded.done.error else ids, coded.clips, strict=False):
                code = np.frombuffer(coded.codes.read(codes[0].nbytes), codes.dtype)
                row = row_of.get((clip_id, coded.done.fingerprint, clip.start, clip.frames))
                if row is not None:
                    codes[row], fresh[row] = code.reshape(codes.shape[1:]), True
        return fresh


def open_recoder(
    stack: ExitStack,
    store: Store,
    source: str,
    target: str,
    via: str,
    dataset: Location | None,
    root: Location | None,
    device: str,
    workers: int | None,
) -> Recoder:
    chosen, count = pick_device(device), worker_count(workers)
    old, new = (store.compressor(name).to(chosen) for name in (source, target))
    videos = None
    if dataset:
        found = find_examples(dataset, root)
        videos = found, stack.enter_context(DecoderPool(store.settings, count))
    runner = stack.enter_context(ModelRunner(chosen, count, store.settings))
    return Recoder(store, old, new, runner, via, videos)
