"""The one loop that every method runs in: tasks, checkpoints, the budget and evaluation."""

import shutil
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from time import monotonic

import pandas as pd
import torch
from pydantic import BaseModel
from tqdm import tqdm

from vcodes.continual import metrics
from vcodes.continual.footage import Footage
from vcodes.continual.method import Method
from vcodes.continual.result import LearnResult, Stage
from vcodes.continual.samples import in_chunks
from vcodes.continual.scenario import Scenario
from vcodes.continual.task import Task
from vcodes.continual.training import seed_torch
from vcodes.errors import InputError
from vcodes.jobs.checkpoints import Checkpoint
from vcodes.jobs.fitting import nothing_to_learn_from
from vcodes.shards.evaluator import Evaluation, Evaluator
from vcodes.store.files import Files


class Place(BaseModel):
    stages: list[Stage] = []  # one for each task that is over
    done: int = 0  # epochs, or stretches of a stream, of the next task
    seconds: float = 0.0


@dataclass
class Run:
    scenario: Scenario
    method: Method
    footage: Footage
    folder: Path
    progress: bool

    def __post_init__(self) -> None:
        self.experiment, self.ranks = self.method.experiment, self.method.ranks
        every = range(len(self.scenario.tasks))
        self.steps = [every] if self.method.all_at_once else [every[n : n + 1] for n in every]
        self.checkpoint = self._checkpoint("classifier")
        self.place, self.began = Place(), monotonic()

    def finish(self) -> LearnResult:
        """Go on from the checkpoint, if there is one, to the end."""
        self._resume()
        done, hidden, judged = (
            len(self.place.stages),
            not self.progress or self.ranks.rank > 0,
            None,
        )
        with tqdm(
            desc="learn", total=len(self.steps), initial=done, unit="task", disable=hidden
        ) as bar:
            for number in range(done, len(self.steps)):
                self._learn(number, bar)
                judged = self._evaluate(self.scenario.judged(range(self.steps[number].stop)))
                self.place.stages.append(self._stage(judged))
                self.place.done = 0
                self._save(self._no_optimiser())
                bar.update()
        self.method.freeze_trunk(len(self.steps))
        every = range(len(self.scenario.tasks))
        judged = judged or self._evaluate(self.scenario.judged(every))
        trained = self._evaluate(self.scenario.training(every))
        if not judged or not trained:
            raise InputError(f"no video of the split {self.scenario.split} could be read")
        return self._result(*judged, trained[0])

    def _resume(self) -> None:
        folder = self.method.context.folder
        if (saved := self.checkpoint.load(self.method, self._no_optimiser())) is not None:
            self.place = Place.model_validate(saved)
            self.began -= self.place.seconds
        else:  # a buffer without its checkpoint may be ahead, and would leak later tasks
            self.method.on_first_rank(lambda: shutil.rmtree(folder, ignore_errors=True))
            folder.mkdir(exist_ok=True)

    def _no_optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.method.parameters())

    def _learn(self, number: int, bar: tqdm) -> None:
        method, experiment = self.method, self.experiment
        examples = self.scenario.training(self.steps[number])
        clips = self.scenario.clips_of(examples, self.footage)
        if clips.empty:
            raise nothing_to_learn_from(self.footage.skipped)
        method.seen[sorted({label for own in clips["labels"] for label in own})] = True
        checkpoint = self._checkpoint("compressor", number)
        with Task(number, examples, clips, self.footage, experiment, checkpoint) as task:
            method.freeze_trunk(number)
            optimiser = method.optimiser(number)
            if self.place.done:
                self.checkpoint.load(method, optimiser)
            else:
                seed_torch(experiment.seed, number)
                if method.starts_afresh:
                    method.classifier.load_state_dict(method.new_classifier().state_dict())
                method.begin(task)
            for done in method.learn(task, optimiser, self.place.done):
                self.place.done = done
                if not all(parameter.isfinite().all() for parameter in method.plastic()):
                    raise InputError(
                        f"training diverged in task {number}. Lower its learning rate."
                    )
                self._save(optimiser)
                bar.set_postfix_str(f"checkpoint {self.place.done}")
            method.freeze_trunk(number + 1)
            seed_torch(experiment.seed, number, self.place.done + 1)
            method.end(task)
        method.on_first_rank(checkpoint.discard)

    @torch.no_grad()
    def _evaluate(self, examples: pd.DataFrame) -> tuple[Evaluation, str] | None:
        """The method gets pixels without labels, and whatever it changes in its state is undone."""
        method, ranks = self.method, self.ranks
        if (clips := self.scenario.clips_of(examples, self.footage)).empty:
            return None
        state = {name: tensor.clone() for name, tensor in method.state_dict().items()}
        evaluator = Evaluator(clips, distributed=ranks.size > 1)
        chunks = list(in_chunks(clips))
        own = chunks[ranks.rank :: ranks.size]
        for rows in own or chunks[:1]:
            batch = {"clip_id": rows["clip_id"].tolist(), "valid": [bool(own)] * len(rows)}
            evaluator.update(batch, method.predict(self.footage.pixels(rows)))
        method.load_state_dict(state)
        keys = clips[["video", "example", "label"]].drop_duplicates().to_csv(index=False)
        return evaluator.compute(), sha256(keys.encode()).hexdigest()

    def _stage(self, judged: tuple[Evaluation, str] | None) -> Stage:
        by_task = judged[0].task_accuracy if judged else {}
        clips, size = self.method.buffer_size()
        if size > self.experiment.budget and not self.method.unbounded:
            raise InputError(
                f"{self.experiment.method} keeps {size:,} bytes, over the budget of "
                f"{self.experiment.budget:,}"
            )
        tensors = (t for model in self.method.models() for t in model.state_dict().values())
        return Stage(
            task_accuracy=[by_task.get(task) for task in range(len(self.scenario.tasks))],
            accuracy=judged[0].accuracy if judged else None,
            top5_accuracy=judged[0].top5_accuracy if judged else None,
            buffer_clips=clips,
            buffer_bytes=size,
            model_bytes=sum(tensor.nbytes for tensor in tensors),
        )

    def _result(self, judged: Evaluation, examples: str, trained: Evaluation) -> LearnResult:
        stages, experiment = self.place.stages, self.scenario.experiment
        matrix = [stage.task_accuracy for stage in stages]
        return LearnResult(
            name=experiment.name or experiment.method,
            settings=experiment.model_dump(mode="json") | {"options": dict(self.method.options)},
            tasks=self.scenario.tasks,
            split=self.scenario.split,
            accuracy_matrix=matrix,
            final_accuracy=judged.accuracy,
            final_top5_accuracy=judged.top5_accuracy,
            final_task_mean=metrics.mean_over_tasks(matrix[-1]) or 0,
            train_accuracy=trained.accuracy,
            train_task_mean=metrics.mean_over_tasks(list(trained.task_accuracy.values())) or 0,
            forgetting=metrics.forgetting(matrix),
            forgetting_since_learnt=metrics.forgetting_since_learnt(matrix),
            backward_transfer=metrics.backward_transfer(matrix),
            buffer_bytes=stages[-1].buffer_bytes,
            model_bytes=stages[-1].model_bytes,
            updates_a_second=self.method.updates_a_second(),
            stages=stages,
            examples=examples,
            correct="".join("01"[right] for right in judged.correct),
            skipped=self.footage.skipped,
            notes=self.scenario.notes,
            seconds=monotonic() - self.began,
        )

    def _checkpoint(self, name: str, task: int | None = None) -> Checkpoint:
        identity = {"task": task, "ranks": None if task is None else self.ranks.size}
        return Checkpoint(Files(self.folder), name, identity, in_store=False)

    def _save(self, optimiser: torch.optim.Optimizer) -> None:
        self.place.seconds = monotonic() - self.began
        place = self.place.model_dump()
        self.method.on_first_rank(lambda: self.checkpoint.save(self.method, optimiser, place))
