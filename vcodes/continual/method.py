"""The interface between a continual-learning method and the loop that runs it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vcodes.compressors import new_compressor
from vcodes.compressors.augmenter import Views
from vcodes.compressors.features import FeatureCodec
from vcodes.continual.backbone import BackboneClassifier, Trunk
from vcodes.continual.classifiers import Classifier, SmallClassifier
from vcodes.continual.experiment import Experiment
from vcodes.continual.memo import Memo
from vcodes.continual.s3d import S3D
from vcodes.continual.samples import Batch, Samples
from vcodes.continual.task import Task
from vcodes.continual.training import train_epochs
from vcodes.errors import InputError
from vcodes.jobs.ranks import Ranks
from vcodes.recipe import Settings, validated

_SMOOTHING = 0.1
_UNSEEN = -1e4  # a logit that loses to any other, in bfloat16 too


@dataclass(frozen=True)
class Context:
    experiment: Experiment
    classes: list[str]
    folder: Path  # for the method's buffer
    ranks: Ranks
    workers: int
    cache_bytes: int
    memo: Memo


class Method(nn.Module):
    """For each task the loop calls `begin`, trains `classifier` on `samples`, and calls `end`.

    It saves the `state_dict` after each epoch. A resumed run may repeat `begin` or `end`, so what
    they write to disk must bear that. Under `torchrun` every rank makes every call.
    """

    Options: ClassVar[type[Settings]] = Settings
    all_at_once: ClassVar[bool] = False  # the tasks arrive as one
    unbounded: ClassVar[bool] = False  # its buffer may exceed the budget
    starts_afresh: ClassVar[bool] = False  # each task gets a new classifier
    fixed_settings: ClassVar[dict[str, Any]] = {}
    seen: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context, self.experiment, self.ranks = context, context.experiment, context.ranks
        origin = f"the options of {self.experiment.method}"
        self.options: Any = validated(self.Options, self.experiment.options, origin)
        self.classifier = self.new_classifier()
        self.register_buffer("seen", torch.zeros(len(context.classes), dtype=torch.bool))

    def begin(self, task: Task) -> None:
        pass

    def samples(self, task: Task) -> list[Samples]:
        return [Samples(task.table, task.pixels)]

    def learn(self, task: Task, optimiser: torch.optim.Optimizer, done: int) -> Iterator[int]:
        """Train, yielding a count at each checkpoint. `done` is that of the one it resumes from."""
        if epochs := range(done, self.epochs_on(task.number)):
            yield from train_epochs(self, task.number, self.samples(task), optimiser, epochs)

    def epochs_on(self, task: int) -> int:
        return self.experiment.epochs_of(task)

    def optimiser(self, task: int) -> torch.optim.Optimizer:
        rate, decay = self.experiment.learning_rate, self.experiment.weight_decay
        return torch.optim.AdamW(self.plastic(), rate, weight_decay=decay, fused=True)

    def plastic(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def freeze_trunk(self, task: int) -> None:
        self.classifier.freeze_trunk(task > 0 and not self.starts_afresh)

    def updates_a_second(self) -> float | None:
        """Of a stream, if there was one."""
        return None

    def loss(self, batch: Batch) -> Tensor:
        return self.classification_loss(self.classifier(batch.prepared), batch)

    def end(self, task: Task) -> None:
        pass

    def inputs(self, pixels: Tensor) -> Tensor:
        """What the classifier takes for a clip that is not stored."""
        return pixels

    def scores(self, prepared: Tensor) -> Tensor:
        """Logits for evaluation."""
        return self.classifier(prepared)

    def buffer_size(self) -> tuple[int, int]:
        """The clips and the bytes kept for later tasks."""
        return 0, 0

    def models(self) -> list[nn.Module]:
        """All weights kept for later tasks."""
        return [self.classifier, *self.classifier.outside_weights()]

    def new_classifier(self) -> Classifier:
        experiment, classes = self.experiment, len(self.context.classes)
        if experiment.classifier == "backbone":
            return BackboneClassifier(self._trunk(), classes, experiment.hidden)
        if experiment.classifier == "s3d":
            return S3D(self.example_inputs(), classes, experiment.clips)
        return SmallClassifier(self.example_inputs(), classes, experiment.classifier == "small")

    def _trunk(self) -> Trunk:
        if (earlier := getattr(self, "classifier", None)) and earlier.is_pretrained:
            return earlier.trunk
        experiment = self.experiment
        if self.example_inputs().dtype != torch.uint8:
            raise InputError(
                f"the classifier backbone takes pixels, and {experiment.method} has codes"
            )
        codec = new_compressor(experiment.backbone, experiment.clips, experiment.seed)
        if not isinstance(codec, FeatureCodec):
            raise InputError(
                "backbone takes a recipe of the architecture features, such as resnet18"
            )
        return Trunk(codec, self.context.memo)

    def example_inputs(self) -> Tensor:
        return torch.zeros(1, *self.experiment.clips.shape, dtype=torch.uint8)

    def prepare(self, inputs: Tensor) -> Tensor:
        return self.classifier.prepare(inputs.to(self.ranks.device))

    @property
    def augments_inputs(self) -> bool:
        """Whether `samples` come flipped and cropped at random, so that `augment` need not."""
        return False

    def augment(self, batch: Batch) -> Batch:
        prepared, targets, weights = batch.prepared, batch.targets, batch.weights
        if self.experiment.augment != "none" and not self.augments_inputs:
            prepared = Views.random(len(prepared)).of_grid(prepared)
        if alpha := self.experiment.mixup:
            share = torch.distributions.Beta(alpha, alpha).sample().item()
            prepared, targets, weights = (
                values.lerp(values.roll(1, 0), share) for values in (prepared, targets, weights)
            )
        return Batch(prepared, targets, weights)

    def classification_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """Cross-entropy among the classes seen so far."""
        logits, targets = logits[:, self.seen], batch.targets[:, self.seen]
        losses = F.cross_entropy(logits, targets, reduction="none", label_smoothing=_SMOOTHING)
        return (losses * batch.weights).mean()

    def predict(self, pixels: Tensor) -> Tensor:
        logits = self.scores(self.prepare(self.inputs(pixels)))
        return logits.masked_fill(~self.seen, _UNSEEN)

    def on_first_rank(self, work: Callable[[], object]) -> None:
        """Do something once for all ranks, which wait for it."""
        self.ranks.gather(None)
        if self.ranks.rank == 0:
            work()
        self.ranks.gather(None)
