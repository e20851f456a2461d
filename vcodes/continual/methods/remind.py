"""REMIND (Hayes et al., 2020): one update for each clip, beside replayed feature codes."""

from copy import deepcopy
from typing import cast

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor, nn

from vcodes.compressors.features import FeatureCodec
from vcodes.continual.backbone import BackboneClassifier
from vcodes.continual.code_method import CodeMethod
from vcodes.continual.crops import random_boxes, resized_crops
from vcodes.continual.method import Context, Method
from vcodes.continual.methods.online import Online
from vcodes.continual.reservoir import Reservoir
from vcodes.continual.samples import Batch, Samples, in_chunks
from vcodes.continual.streaming import Arrival
from vcodes.continual.task import Task
from vcodes.membership import among
from vcodes.recipe import Settings
from vcodes.store.opening import create_store, find_store


class Remind(CodeMethod, Online):
    class Options(Settings):
        streaming: bool = True  # or else its incremental-batch form
        replayed: int = Field(default=50, gt=0)
        mixup: float = Field(default=0.1, ge=0)
        crop: bool = True
        rate: float = Field(default=0.1, gt=0)
        final_rate: float = Field(default=0.001, gt=0)
        class_size: int = Field(default=1300, gt=0)  # clips, over which the rate falls
        rate_step: int = Field(default=100, gt=0)

    fixed_settings = {"classifier": "backbone"}  # noqa: RUF012
    shared_by = "label"
    classifier: BackboneClassifier
    arrived: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.register_buffer("arrived", torch.zeros(len(self.seen), dtype=torch.long))
        self._members = torch.empty(0, dtype=torch.long)  # of the reservoir, at the last checkpoint
        self._reservoir: Reservoir | None = None

    def streams(self, task: int) -> bool:
        return self.options.streaming and task > 0

    def begin(self, task: Task) -> None:
        if task.number and not self.streams(task.number):
            self.store_codes(task)

    def samples(self, task: Task) -> list[Samples]:
        return super().samples(task) if task.number else Method.samples(self, task)

    def end(self, task: Task) -> None:
        if not task.number:
            self.on_first_rank(lambda: self._fit_codebooks(task))
            self.store_codes(task)
        elif self.streams(task.number):
            self.after_checkpoint()
        super().end(task)
        self._members = torch.tensor(self.buffer.table["clip_id"].tolist())

    def encode(self, pixels: Tensor) -> Tensor:
        features = self.classifier.trunk(pixels.to(self.ranks.device))
        return cast(FeatureCodec, self.compressor).quantise(features)

    def arrivals(self, task: Task, rows: pd.DataFrame) -> Tensor:
        return self.encode(task.pixels(rows)).cpu()

    def observe(self, clip: Arrival, optimiser: torch.optim.Optimizer) -> None:
        options, reservoir = self.options, self.reservoir
        arrival, clip_id, label, random = clip
        codes, labels = reservoir.draw(options.replayed * (2 if options.mixup else 1), random)
        grids = self.compressor.embed(np.concatenate([arrival[None], codes]))
        if options.crop:
            grids = resized_crops(grids, *random_boxes(len(grids), grids.shape[-1]))
        batch = self.batch_of(grids, np.append(label, labels))
        if options.mixup:
            batch = mixed(batch, random.beta(options.mixup, options.mixup))
        optimiser.param_groups[0]["lr"] = self.rate_after(int(self.arrived[label]))
        self.step(batch, optimiser)
        self.arrived[label] += 1
        reservoir.add(arrival.numpy(), clip_id, label, random)

    def rate_after(self, clips: int) -> float:
        """The learning rate once that many clips of a class have arrived."""
        options = self.options
        fallen = min(clips // options.rate_step * options.rate_step / options.class_size, 1)
        return options.rate * (options.final_rate / options.rate) ** fallen

    @property
    def reservoir(self) -> Reservoir:
        """Read anew after each checkpoint, so that a resumed run has it in the same order."""
        if self._reservoir is None:
            store, table = self.buffer.store, self.buffer.table
            rows = table[table["clip_id"].isin(self._members.numpy())]
            codes, random = store.codes(rows["clip_id"]), np.random.default_rng(0)
            room = max(self.experiment.budget // store.version_record().code_bytes, len(rows))
            self._reservoir = Reservoir(room, len(self.seen), codes)
            for code, clip_id, label in zip(codes, rows["clip_id"], rows["label"], strict=True):
                self._reservoir.add(code, clip_id, label, random)
        return self._reservoir

    def before_checkpoint(self, rows: pd.DataFrame) -> None:
        """The store gains before the checkpoint and loses after it, so it serves either one."""
        held = pd.Index(self.reservoir.ids)
        new = rows[rows["clip_id"].isin(held) & ~rows["clip_id"].isin(self.buffer.table["clip_id"])]
        self.buffer.store.append(self.reservoir.codes_at(held.get_indexer(new["clip_id"])), new)
        self._members, self._reservoir = torch.tensor(self.reservoir.ids), None

    def after_checkpoint(self) -> None:
        ids = self.buffer.table["clip_id"]
        self.buffer.store.evict(ids[~among(ids, self._members.numpy())])

    def get_extra_state(self) -> Tensor:
        return self._members

    def set_extra_state(self, state: Tensor) -> None:
        self._members = state.cpu()

    def models(self) -> list[nn.Module]:
        return [*Method.models(self), cast(FeatureCodec, self.compressor).quantiser]

    def _fit_codebooks(self, task: Task) -> None:
        if find_store(self.url) is None:
            trunk = self.classifier.trunk
            codec = deepcopy(trunk.codec)
            codec.is_trained.fill_(True)
            rows = task.table.sample(frac=1, random_state=self.experiment.seed)
            codec.fit_codebooks(
                trunk(task.pixels(r).to(self.ranks.device)) for r in in_chunks(rows)
            )
            create_store(self.url, codec, **dict(self.experiment.clips))


def mixed(batch: Batch, share: float) -> Batch:
    """The first row as it is, then the first half of the others blended with the second."""
    half = (len(batch.targets) - 1) // 2
    parts = (
        torch.cat([rows[:1], rows[1 + half : 1 + 2 * half].lerp(rows[1 : 1 + half], share)])
        for rows in (batch.prepared.movedim(1, -1), batch.targets, batch.weights)
    )
    return Batch(next(parts).movedim(-1, 1), *parts)
