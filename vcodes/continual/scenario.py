"""A dataset as a sequence of tasks, each with examples to learn from and to be judged on."""

import re
from hashlib import sha256

import numpy as np
import pandas as pd

from vcodes.continual.experiment import Experiment
from vcodes.continual.footage import Footage
from vcodes.datasets import find_examples
from vcodes.datasets.selection import deal_classes
from vcodes.datasets.splits import split_name
from vcodes.errors import InputError
from vcodes.store.state import TRAIN
from vcodes.wording import counted, some


class Scenario:
    """With `tasks` the classes are dealt into tasks. Otherwise the dataset's own tasks follow in
    their order, such as EK-100's participants. Either way the first `base` make up task 0.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.dataset = find_examples(experiment.dataset, experiment.root, limit=experiment.limit)
        self.classes, self.notes = self.dataset.classes, list(self.dataset.notes)
        examples = self.dataset.examples
        if self.dataset.labeller is None:
            examples = examples[examples["label"] >= 0]
        elif experiment.tasks:
            raise InputError("a whole video holds many classes, so leave out --tasks")
        train = examples[examples["split"] == TRAIN]
        if train.empty:
            raise InputError(f"{self.dataset.root} has no labelled examples in the split train")
        if experiment.holdout:
            held = _held_out(train["video"], experiment.holdout, experiment.group)
            self.split, train, judged = "holdout", train[~held], train[held]
        else:
            self.split = _evaluated_split(examples, experiment.evaluate_on)
            judged = examples[examples["split"] == self.split]
        column, names = (
            ("label", self.classes) if experiment.tasks else ("task", self.dataset.tasks)
        )
        task_of = self._deal(np.unique(train[column]), len(names))
        self.tasks = [
            [names[member] for member in np.flatnonzero(task_of == task)]
            for task in range(task_of.max() + 1)
        ]
        self._train, self._judged = (r.assign(task=task_of[r[column]]) for r in (train, judged))
        if not experiment.ordering.startswith("class"):
            self._mix_tasks()
        if strays := int((self._judged["task"] < 0).sum()):
            self.notes.append(
                f"Left out {counted(strays, 'example')} of {self.split}, whose {column} is not in "
                "train."
            )
        if strays == len(judged):
            raise InputError(f"no {column} of {self.split} is in train, so nothing can be judged")
        keys = "\n".join([*train["example"], "", *judged["example"]])
        self.digest = sha256(keys.encode()).hexdigest()

    def training(self, tasks: range) -> pd.DataFrame:
        return self._train[self._train["task"].isin(tasks)]

    def judged(self, tasks: range) -> pd.DataFrame:
        return self._judged[self._judged["task"].isin(tasks)]

    def clips_of(self, examples: pd.DataFrame, footage: Footage) -> pd.DataFrame:
        """Their labelled clips. `labels` lists all that a clip is trained on."""
        experiment = self.experiment
        clips = self.dataset.label_clips(footage.clips_of(examples))
        is_long = clips["frames"] >= experiment.shortest_clip * experiment.frames
        clips = clips[(clips["label"] >= 0) & (is_long | ~clips["example"].duplicated())]
        firsts = clips["label"].tolist()
        if experiment.labels is None:
            return clips.assign(labels=[[label] for label in firsts])
        lists = clips[experiment.labels].tolist() if experiment.labels in clips else []
        if len(lists) < len(clips) or not all(map(self._are_classes, lists)):
            raise InputError(
                f"labels names the column {experiment.labels!r}, which must hold a list of class "
                "numbers for each example, as all_noun_classes does in ek100"
            )
        pairs = zip(firsts, lists, strict=True)
        return clips.assign(labels=[sorted({first, *own}) for first, own in pairs])

    def _are_classes(self, values: object) -> bool:
        return isinstance(values, list) and all(
            value in range(len(self.classes)) for value in values
        )

    def _mix_tasks(self) -> None:
        """Parts in the proportions of the tasks, but of any classes. All that is held out is
        judged each time, as the one task that they are parts of."""
        train, experiment = self._train, self.experiment
        units, names = pd.factorize(
            train["video" if experiment.ordering == "instance" else "example"], sort=True
        )
        ends = np.cumsum([len(members) for members in self.tasks])
        places = np.random.RandomState(experiment.order_seed).permutation(len(names))
        self._train = train.assign(
            task=np.searchsorted(ends * len(names) / ends[-1], places[units], "right")
        )
        self._judged = self._judged.assign(task=self._judged["task"].clip(upper=0))
        self.tasks = [[f"part {number + 1}"] for number in range(len(self.tasks))]

    def _deal(self, present: np.ndarray, names: int) -> np.ndarray:
        """The task of each class, or of each of the dataset's own tasks; -1 for those absent."""
        tasks, base = self.experiment.tasks, self.experiment.base
        task_of = np.full(names, -1)
        if base + (tasks or 1) > len(present):
            raise InputError(
                f"train has only {len(present):,} {'classes' if tasks else 'tasks of its own'}: "
                f"too few for {counted(tasks or 1, 'task')} after a base of {base}"
            )
        if tasks:
            task_of[present] = deal_classes(len(present), tasks, self.experiment.order_seed, base)
        elif len(present) == 1:
            raise InputError(
                "the dataset has no tasks of its own. Deal its classes into some with --tasks."
            )
        else:
            task_of[present] = (np.arange(len(present)) - max(base - 1, 0)).clip(0)
        return task_of


def _evaluated_split(examples: pd.DataFrame, asked: str | None) -> str:
    others = sorted(set(examples["split"]) - {TRAIN}, key=lambda name: (name != "val", name))
    if not others:
        raise InputError(
            "no split but train has labelled examples. Hold some out with --set holdout=0.2."
        )
    if asked and split_name(asked) not in others:
        raise InputError(f"evaluate_on is {asked!r}; the labelled splits are {some(others, 10)}")
    return split_name(asked or "") or others[0]


def _held_out(videos: pd.Series, share: float, group: re.Pattern[str] | None) -> np.ndarray:
    """Whole groups, the same for every seed. A group is a video, or all that match alike."""
    groups = videos
    if group:
        groups = videos.map(lambda video: (match := group.search(video)) and match[0])
        if groups.isna().any():
            raise InputError(f"group {group.pattern!r} is not in {videos[groups.isna()].iloc[0]}")
    names = np.random.RandomState(0).permutation(sorted(set(groups)))
    count = round(share * len(names))
    if not 0 < count < len(names):
        raise InputError(f"holdout={share} of {counted(len(names), 'group')} leaves a side empty")
    return groups.isin(names[:count]).to_numpy()
