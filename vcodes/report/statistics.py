"""Runs grouped by name, and how far two groups really are apart."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import numpy as np

from vcodes.continual.result import LearnResult
from vcodes.errors import InputError

_REPEATS = ("seed", "order_seed", "root")  # what may differ within a group
_SCENARIO = ("tasks", "base", "ordering")
_DRAWS = 2000


@dataclass(frozen=True)
class Group:
    """Repeats of one experiment, by their two seeds."""

    name: str
    runs: dict[tuple[int, int], LearnResult]

    @property
    def first(self) -> LearnResult:
        return next(iter(self.runs.values()))

    @property
    def scenario(self) -> tuple[object, ...]:
        """Groups with the same one saw the same data at the same times."""
        return self.first.examples, *(self.first.settings.get(key) for key in _SCENARIO)

    def spread(self, field: str) -> tuple[float, float | None] | None:
        """The mean over runs, and their standard deviation if there are several."""
        return _spread([getattr(run, field) for run in self.runs.values()])


def grouped(results: Iterable[LearnResult]) -> list[Group]:
    """Runs of one name with other settings are other groups, and are named for what differs."""
    named: dict[str, list[LearnResult]] = defaultdict(list)
    for result in results:
        named[result.name].append(result)
    groups: dict[str, Group] = {}
    for name, runs in named.items():
        varied = [
            key
            for key, value in runs[0].settings.items()
            if key not in _REPEATS and any(run.settings.get(key) != value for run in runs)
        ]
        for run in runs:
            title = ", ".join([name, *(f"{key} {run.settings.get(key)}" for key in varied)])
            seeds = run.settings["seed"], run.settings["order_seed"]
            group = groups.setdefault(title, Group(title, {}))
            if any(other.examples != run.examples for other in group.runs.values()):
                raise InputError(f"the runs of {title} were judged on different examples")
            if group.runs.setdefault(seeds, run) is not run:
                raise InputError(f"two runs of {title} have the seed {seeds[0]}. Leave one out.")
    return list(groups.values())


def paired_difference(one: Group, other: Group) -> tuple[float, float, float] | None:
    """`one`'s accuracy less `other`'s, with a 95% bootstrap interval over examples and seeds.

    Only runs with the same seeds and examples are paired. None if there are none.
    """
    pairs = [(run, other.runs[seeds]) for seeds, run in one.runs.items() if seeds in other.runs]
    if not pairs or any(ours.examples != theirs.examples for ours, theirs in pairs):
        return None
    gains = np.array([_hits(ours) - _hits(theirs) for ours, theirs in pairs])
    # Examples with the same outcomes are alike, which keeps this quick on large test sets.
    kinds, counts = np.unique(gains, axis=1, return_counts=True)
    random, (seeds, examples) = np.random.default_rng(0), gains.shape
    of_examples = random.multinomial(examples, counts / examples, _DRAWS) / examples
    of_seeds = random.multinomial(seeds, np.full(seeds, 1 / seeds), _DRAWS) / seeds
    low, high = np.quantile((of_examples @ kinds.T * of_seeds).sum(1), [0.025, 0.975]).tolist()
    return float(gains.mean()), low, high


def omega_all(group: Group, offline: Group) -> tuple[float, float | None] | None:
    """The mean over test events of the accuracy as a share of the offline learner's."""
    values = []
    for seeds in sorted(group.runs.keys() & offline.runs.keys()):
        field = "top5_accuracy" if group.first.settings["top"] == 5 else "accuracy"
        ours, theirs = ([getattr(s, field) for s in g.runs[seeds].stages] for g in (group, offline))
        if len(ours) == len(theirs) and any(theirs):
            values.append(fmean(a / b for a, b in zip(ours, theirs, strict=True) if b))
    return _spread(values)


def _spread(values: list[Any]) -> tuple[float, float | None] | None:
    if not values or None in values:
        return None
    return fmean(values), stdev(values) if len(values) > 1 else None


def _hits(run: LearnResult) -> np.ndarray:
    return np.frombuffer(run.correct.encode(), np.int8) - ord("0")
