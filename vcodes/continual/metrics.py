"""Figures of an accuracy matrix, whose row t holds each task's accuracy after task t.

An entry is None for a task that is still to come, or has nothing to be judged on.
"""

from collections.abc import Sequence
from statistics import fmean

Matrix = Sequence[Sequence[float | None]]


def mean_over_tasks(row: Sequence[float | None]) -> float | None:
    known = [accuracy for accuracy in row if accuracy is not None]
    return fmean(known) if known else None


def forgetting(matrix: Matrix) -> float | None:
    """The mean drop of the earlier tasks from their best accuracy to their last."""
    return mean_over_tasks([max(course[:-1]) - course[-1] for course in _courses(matrix)])


def forgetting_since_learnt(matrix: Matrix) -> float | None:
    """The mean drop of the earlier tasks from their first accuracy to their last."""
    return mean_over_tasks([course[0] - course[-1] for course in _courses(matrix)])


def backward_transfer(matrix: Matrix) -> float | None:
    drop = forgetting_since_learnt(matrix)
    return None if drop is None else -drop


def _courses(matrix: Matrix) -> list[list[float]]:
    courses = ([a for a in column if a is not None] for column in zip(*matrix, strict=True))
    return [course for course in courses if len(course) > 1]
