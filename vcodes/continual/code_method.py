"""What the methods that rehearse codes share."""

import numpy as np
import pandas as pd
from torch import Tensor, nn

from vcodes.compressors import Compressor
from vcodes.continual.code_buffer import CodeBuffer
from vcodes.continual.method import Context, Method
from vcodes.continual.samples import READ_TOGETHER, Samples, in_chunks
from vcodes.continual.task import Task
from vcodes.jobs.runtime import ModelRunner
from vcodes.store.adding import number_names
from vcodes.store.segments import segment_capacity


class CodeMethod(Method):
    """Trains on all codes in the store at `url`, and then trims it to the budget."""

    shared_by = "task"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.url = context.folder / "codes.zarr"
        self._buffer: CodeBuffer | None = None
        self._newest: dict[str, Compressor] = {}  # no submodule, since the store has it

    @property
    def buffer(self) -> CodeBuffer:
        if self._buffer is None:
            self._buffer = CodeBuffer(self.url, self.experiment.budget, self.shared_by)
        return self._buffer

    @property
    def compressor(self) -> Compressor:
        """The newest version."""
        store = self.buffer.store
        if (name := store.versions[-1]) not in self._newest:
            self._newest = {name: store.compressor(name).to(self.ranks.device)}
        return self._newest[name]

    def encode(self, pixels: Tensor) -> Tensor:
        return self.compressor.encode(pixels)

    def as_current(self, version: str, codes: Tensor) -> Tensor:
        """Stored codes, as the newest compressor is to read them."""
        return codes

    def samples(self, task: Task) -> list[Samples]:
        def read(rows: pd.DataFrame) -> Tensor:
            embedded = self.compressor.embed(self.buffer.codes(rows, self.as_current))
            return self.compressor.augment(embedded) if self.augments_inputs else embedded

        return [Samples(self.buffer.table.sort_values(["task", "video", "start"]), read)]

    def end(self, task: Task) -> None:
        self.on_first_rank(self.trim)
        self.catch_up()

    def trim(self) -> None:
        self.buffer.trim(self.experiment.seed)

    def inputs(self, pixels: Tensor) -> Tensor:
        return self.compressor.embed(self.encode(pixels))

    def buffer_size(self) -> tuple[int, int]:
        return len(self.buffer), self.buffer.size

    def models(self) -> list[nn.Module]:
        return [*super().models(), self.compressor]

    def store_codes(self, task: Task) -> None:
        store, ranks, size = self.buffer.store, self.ranks, self.experiment.clips
        number_names(store, "classes", self.context.classes)
        version = store.version_record(store.versions[-1])
        # Whole chunks, so that the batches are the same however often the run was stopped.
        chunks = list(in_chunks(task.table, segment_capacity(version)))[ranks.rank :: ranks.size]
        stored, _ = self.buffer.table["clip_id"], self.compressor  # loaded before threads want it
        with ModelRunner(ranks.device, self.context.workers, size) as runner:
            for rows in (chunk for chunk in chunks if not chunk["clip_id"].isin(stored).all()):
                read = map(task.pixels, in_chunks(rows, max(runner.batch_clips, READ_TOGETHER)))
                batches = (batch for part in read for batch in part.split(runner.batch_clips))
                store.append(
                    np.concatenate([*runner.map(self.encode, batches)]), rows, version.name
                )
        self.catch_up()

    def catch_up(self) -> None:
        """Once every rank has written, bring each to the newest commit."""
        self.ranks.gather(None)
        self.buffer.store.log.catch_up()
        self.ranks.gather(None)
