"""Which epoch and step a pass over a loader begins at, agreed among DataLoader workers.

Workers are copies of the loader and cannot talk to each other. So each notes, in shared memory,
the number of the pass that it began and a tag that all workers of one pass have in common.
"""

import os
from multiprocessing import parent_process
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from vcodes.errors import InputError
from vcodes.shards.hashing import digest

MAX_WORKERS = 255
NOTES = 2  # A persistent worker can be one pass ahead of another.
TAG_BITS = 32
# Shared memory starts with the place that the pass numbered FIRST begins at.
FIRST, EPOCH, STEP, HEADER = range(4)


class Passes:
    def __init__(self) -> None:
        self._shared = torch.zeros(HEADER + (1 + MAX_WORKERS) * NOTES, dtype=torch.int64)
        self._shared[FIRST] = 1
        self._shared.share_memory_()
        self._owner = os.getpid()
        self._begun_as_worker = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shared.share_memory_()

    def aim(self, epoch: int, step: int) -> None:
        """Make the next pass begin here, and later ones at the epochs that follow."""
        self._values()[:HEADER] = self.latest + 1, epoch, step

    @property
    def latest(self) -> int:
        """The number of the last pass that has begun; 0 before the first."""
        return int(self._values()[HEADER:].max()) >> TAG_BITS

    @property
    def is_aimed(self) -> bool:
        return bool(self._values()[FIRST] > self.latest)

    def place(self, number: int) -> tuple[int, int]:
        first, epoch, step = self._values()[:HEADER].tolist()
        return (epoch, step) if number <= first else (epoch + number - first, 0)

    def begin(self) -> int:
        """Begin a pass, or join the one that another worker has begun, and return its number."""
        notes = self._values()[HEADER:].reshape(-1, NOTES)
        worker = get_worker_info()
        if worker is None:
            number = self.latest + 1
            notes[0] = number << TAG_BITS
            return number
        if worker.num_workers > MAX_WORKERS:
            raise InputError(f"num_workers is {worker.num_workers}; the most is {MAX_WORKERS}.")
        self._begun_as_worker += 1
        common = digest(worker.seed - worker.id, worker.num_workers, self._begun_as_worker)
        tag = int(common, 16) % 2**TAG_BITS
        numbers, tags = np.divmod(notes.copy(), 2**TAG_BITS)
        # A pass that this worker has had is an old one, from the same torch.manual_seed.
        joinable = numbers[(tags == tag) & (numbers > numbers[1 + worker.id].max())]
        number = int(joinable.max() if len(joinable) else numbers.max() + 1)
        notes[1 + worker.id, self._begun_as_worker % NOTES] = number << TAG_BITS | tag
        return number

    def _values(self) -> np.ndarray:
        if get_worker_info() is None:
            if self._owner != os.getpid():  # Sent to another rank, which counts for itself.
                self._shared, self._owner = self._shared.clone().share_memory_(), os.getpid()
        elif (parent := parent_process()) and parent.pid != self._owner:
            raise InputError(
                "This loader was made in another process than its DataLoader. Call vcodes.load "
                "in each rank's own process."
            )
        return self._shared.numpy()
