"""What a run has measured, as `result.json` holds it."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from vcodes.errors import InputError
from vcodes.wording import counted, in_units

RESULT = "result.json"


class Stage(BaseModel):
    """The state after one task."""

    task_accuracy: list[float | None]
    accuracy: float | None  # pooled over the examples of the tasks so far
    top5_accuracy: float | None
    buffer_clips: int
    buffer_bytes: int
    model_bytes: int


class LearnResult(BaseModel):
    """Accuracies are per example, from 0 to 1. `docs/continual.md` explains each field."""

    name: str
    settings: dict[str, Any]
    tasks: list[list[str]]
    split: str
    accuracy_matrix: list[list[float | None]]
    final_accuracy: float
    final_top5_accuracy: float
    final_task_mean: float
    train_accuracy: float
    train_task_mean: float
    forgetting: float | None
    forgetting_since_learnt: float | None
    backward_transfer: float | None
    buffer_bytes: int
    model_bytes: int
    updates_a_second: float | None
    stages: list[Stage]
    examples: str  # a digest of the judged examples' keys
    correct: str  # a 1 or a 0 for each of them
    skipped: dict[str, str]
    notes: list[str]
    seconds: float

    @classmethod
    def read(cls, run: Path) -> Self:
        path = run if run.is_file() else run / RESULT
        if not path.is_file():
            raise InputError(f"{run} has no {RESULT}. `vcodes learn` writes it when a run ends.")
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            raise InputError(f"{path} is not a run's result: {place} {fault['msg']}") from None

    def __str__(self) -> str:
        forgot = "" if self.forgetting is None else f" Forgetting {self.forgetting:.1%}."
        skipped = [f"Skipped {counted(len(self.skipped), 'video')}; {RESULT} says why."]
        return "\n".join(
            [
                f"{self.name} after {counted(len(self.tasks), 'task')}: "
                f"{self.final_accuracy:.1%} of {len(self.correct):,} {self.split} examples, "
                f"{self.train_accuracy:.1%} of train.{forgot}",
                f"Buffer {in_units(self.buffer_bytes)} ({self.stages[-1].buffer_clips:,} clips), "
                f"models {in_units(self.model_bytes)}.",
                *(skipped if self.skipped else []),
                *self.notes,
            ]
        )
