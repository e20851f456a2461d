"""Videos in, codes out: decoding and the model run side by side."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from io import BytesIO
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING

import numpy as np

from vcodes.jobs.runtime import ModelRunner, pick_device, worker_count
from vcodes.recipe import ClipSettings
from vcodes.store.versions import Version, unpack
from vcodes.video import Clip, DecoderPool, Done, Source

if TYPE_CHECKING:
    from torch import Tensor

    from vcodes.compressors import Compressor

_UNIT_SPANS = 32


@dataclass
class Coded:
    """One source's codes, in the order of `clips`. A long video's spill to disk."""

    done: Done = field(default_factory=lambda: Done(None, 0))
    clips: list[Clip[None]] = field(default_factory=list)
    codes: IO[bytes] = field(default_factory=lambda: SpooledTemporaryFile(1 << 20))  # noqa: SIM115
    waiting: list[np.ndarray] = field(default_factory=list)
    running: int = 0
    decoded: bool = False


@dataclass
class Encoder:
    """What one worker of `encode` keeps between units."""

    pool: DecoderPool
    runner: ModelRunner
    model: "Compressor"

    def code(self, sources: Iterable[Source]) -> Iterator[Coded]:
        return code_sources(sources, self.pool, self.runner, self.model)

    def code_unit(self, sources: list[Source]) -> list[Coded]:
        """The same codes, in a form that can travel to another process."""
        return [Coded(one.done, one.clips, BytesIO(one.codes.read())) for one in self.code(sources)]


def open_encoder(
    version: Version,
    weights: bytes,
    settings: ClipSettings,
    stack: ExitStack,
    device: str,
    workers: int | None,
    pool: DecoderPool | None = None,
) -> Encoder:
    pool = pool or stack.enter_context(DecoderPool(settings, worker_count(workers)))
    chosen = pick_device(device)
    model = unpack(version, weights, settings).to(chosen)
    return Encoder(pool, stack.enter_context(ModelRunner(chosen, pool.workers, settings)), model)


def units_of(sources: Iterable[Source]) -> Iterator[list[Source]]:
    """Consecutive sources, enough to keep a worker's decoders busy."""
    unit: list[Source] = []
    for source in sources:
        unit.append(source)
        if sum(len(member.spans) for member in unit) >= _UNIT_SPANS:
            yield unit
            unit = []
    if unit:
        yield unit


def code_sources(
    sources: Iterable[Source], pool: DecoderPool, runner: ModelRunner, compressor: "Compressor"
) -> Iterator[Coded]:
    """Each source's codes, in the order of `sources`. Read them before taking the next.

    A batch holds consecutive clips of one source, so it is the same however sources interleave.
    """
    sources_open: dict[int, Coded] = {}
    running: deque[tuple[Coded, Future[np.ndarray]]] = deque()
    turn = 0

    def encode(clips: list[np.ndarray]) -> "Tensor":
        return compressor.encode(clips[0][None] if len(clips) == 1 else np.stack(clips))

    def collect(leaving: int) -> Iterator[Coded]:
        nonlocal turn
        while running and (len(running) > leaving or running[0][1].done()):
            coded, batch = running.popleft()
            coded.codes.write(batch.result().astype(compressor.code_dtype).tobytes())
            coded.running -= 1
        while (first := sources_open.get(turn)) and first.decoded and not first.running:
            with sources_open.pop(turn).codes as codes:
                codes.seek(0)
                yield first
            turn += 1

    try:
        for position, event in pool.run(sources):
            coded = sources_open.get(position) or sources_open.setdefault(position, Coded())
            if isinstance(event, Done):
                coded.done, coded.decoded = event, True
            else:
                coded.clips.append(event.with_pixels(None))
                coded.waiting.append(event.pixels)
            if coded.waiting and (coded.decoded or len(coded.waiting) == runner.batch_clips):
                running.append((coded, runner.submit(encode, coded.waiting)))
                coded.running, coded.waiting = coded.running + 1, []
            yield from collect(leaving=runner.lanes + 1)
        yield from collect(leaving=0)
    finally:
        for coded in sources_open.values():
            coded.codes.close()
