"""CRAM: rehearse codes, and refresh them whenever the compressor has learnt."""

from copy import deepcopy

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from vcodes.compressors import Compressor, new_compressor
from vcodes.continual.code_buffer import CodeBuffer
from vcodes.continual.method import Context, Method
from vcodes.continual.samples import Samples, in_chunks
from vcodes.continual.task import Task
from vcodes.jobs.augmenting import AugmenterLesson
from vcodes.jobs.replay import Replay
from vcodes.jobs.runtime import ModelRunner
from vcodes.store.adding import number_names
from vcodes.store.handle import create_store, find_store
from vcodes.store.segments import segment_capacity


class Cram(Method):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._url = context.folder / "codes.zarr"
        self._held: tuple[CodeBuffer, Compressor] | None = None  # no submodule: the store has it

    @property
    def buffer(self) -> CodeBuffer:
        return (self._held or self._reopen())[0]

    @property
    def compressor(self) -> Compressor:
        """The newest version."""
        return (self._held or self._reopen())[1]

    def begin(self, task: Task) -> None:
        if self.compressor_learns(task):
            self._train_compressor(task, f"v{task.number + 1}")
            self.migrate(f"v{task.number + 1}")
        self._encode(task)

    def compressor_learns(self, task: Task) -> bool:
        """After pre-training on a base, it is frozen."""
        return not (task.number and self.experiment.base)

    def migrate(self, version: str) -> None:
        part = f"{self.ranks.rank}/{self.ranks.size}"
        where = {"device": str(self.ranks.device), "workers": self.context.workers, "part": part}
        # A poor compressor is a result to report, so the check against wrecking is off.
        self.buffer.refresh(
            version, self.experiment.refresh_via, force=True, progress=False, **where
        )
        self._reopen_together()

    def replay(self) -> Replay | None:
        """The decoded codes that the compressor trains on beside the new clips."""
        return Replay(self.buffer.store, None, self.ranks.device, self.experiment.seed)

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
        self._reopen_together()

    def trim(self) -> None:
        self.buffer.trim(self.experiment.seed)

    @property
    def augments_inputs(self) -> bool:
        return self.experiment.augment == "learned"

    def inputs(self, pixels: Tensor) -> Tensor:
        return self.compressor.embed(self.compressor.encode(pixels))

    def example_inputs(self) -> Tensor:
        model = new_compressor(self.experiment.compressor, self.experiment.clips)
        return model.embed(torch.zeros(1, *model.code_shape(model.clips), dtype=torch.uint8))

    def buffer_size(self) -> tuple[int, int]:
        return len(self.buffer), self.buffer.size

    def models(self) -> list[nn.Module]:
        return [self.classifier, self.compressor]

    def _train_compressor(self, task: Task, version: str) -> None:
        experiment, store = self.experiment, find_store(self._url)
        if store is not None and version in store.versions:
            return
        if store is not None and experiment.compressor_start == "last":
            model, parent = deepcopy(self.compressor), store.versions[-1]
        else:
            seed = experiment.seed + task.number
            model, parent = new_compressor(experiment.compressor, experiment.clips, seed), None
            task.fit(model.to(self.ranks.device))
            self.ranks.share_weights(model)
        model.augmenter = None
        epochs = (
            experiment.compressor_base_epochs if experiment.base else experiment.compressor_epochs
        )
        task.train(model.requires_grad_(), None if store is None else self.replay(), epochs)
        if self.augments_inputs:
            task.train(AugmenterLesson(model), None, epochs=1)

        def commit() -> None:
            if store is None:
                create_store(self._url, model, **dict(experiment.clips))
            else:
                store.add_compressor(version, model, parent, {"tasks": [str(task.number)]})

        self.on_first_rank(commit)
        self._reopen_together()

    def _encode(self, task: Task) -> None:
        store, ranks = self.buffer.store, self.ranks
        number_names(store, "classes", self.context.classes)
        version = store.version_record(store.versions[-1])
        # Whole chunks, so that the batches are the same however often the run was stopped.
        chunks = list(in_chunks(task.table, segment_capacity(version)))[ranks.rank :: ranks.size]
        stored = self.buffer.table["clip_id"]
        with ModelRunner(ranks.device, self.context.workers, self.experiment.clips) as runner:
            for rows in (chunk for chunk in chunks if not chunk["clip_id"].isin(stored).all()):
                read = (task.pixels(part) for part in in_chunks(rows, max(runner.batch_clips, 16)))
                batches = (batch for part in read for batch in part.split(runner.batch_clips))
                codes = np.concatenate(list(runner.map(self.compressor.encode, batches)))
                store.append(codes, rows, version.name)
        self._reopen_together()

    def _reopen(self) -> tuple[CodeBuffer, Compressor]:
        buffer = CodeBuffer(self._url, self.experiment.budget)
        newest = buffer.store.compressor(buffer.store.versions[-1])
        self._held = buffer, newest.to(self.ranks.device)
        return self._held

    def _reopen_together(self) -> None:
        self.ranks.gather(None)
        self._reopen()
        self.ranks.gather(None)
