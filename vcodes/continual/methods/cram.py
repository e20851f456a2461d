"""CRAM: rehearse codes, and refresh them whenever the compressor has learnt."""

from copy import deepcopy

import torch
from torch import Tensor

from vcodes.compressors import Compressor, new_compressor
from vcodes.continual.code_method import CodeMethod
from vcodes.continual.task import Task
from vcodes.jobs.augmenting import AugmenterLesson
from vcodes.jobs.replay import Replay
from vcodes.store.opening import create_store, find_store


class Cram(CodeMethod):
    def begin(self, task: Task) -> None:
        if self.compressor_learns(task):
            self._train_compressor(task, f"v{task.number + 1}")
            self.migrate(f"v{task.number + 1}")
        self.store_codes(task)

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
        self.catch_up()

    def replay(self, decoder: Compressor | None = None) -> Replay:
        """The decoded codes that the compressor trains on beside the new clips."""
        return Replay(self.buffer.store, None, self.ranks.device, self.experiment.seed, decoder)

    @property
    def augments_inputs(self) -> bool:
        return self.experiment.augment == "learned"

    def example_inputs(self) -> Tensor:
        model = new_compressor(self.experiment.compressor, self.experiment.clips)
        return model.embed(torch.zeros(1, *model.code_shape(model.clips), dtype=torch.uint8))

    def _train_compressor(self, task: Task, version: str) -> None:
        experiment, store = self.experiment, find_store(self.url)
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
                create_store(self.url, model, **dict(experiment.clips))
            else:
                store.add_compressor(version, model, parent, {"tasks": [str(task.number)]})

        self.on_first_rank(commit)
        self.catch_up()
