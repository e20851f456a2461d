"""REMIND's buffer in memory. Each operation costs the same however many codes it holds."""

import numpy as np


class Reservoir:
    """Once `capacity` is passed, a random code of the largest class leaves."""

    def __init__(self, capacity: int, classes: int, like: np.ndarray) -> None:
        """`like` is an empty array of codes."""
        self.capacity, self._size = capacity, 0
        self._codes, self._ids, self._labels = like[:0], np.empty(0, np.int64), np.empty(0, int)
        self._slots: list[list[int]] = [[] for _ in range(classes)]
        self._counts = np.zeros(classes, int)

    def __len__(self) -> int:
        return self._size

    @property
    def ids(self) -> np.ndarray:
        return self._ids[: self._size]

    def add(self, code: np.ndarray, clip_id: int, label: int, random: np.random.Generator) -> None:
        self._counts[label] += 1
        slot = self._grow() if self._size < self.capacity else self._free_slot(random)
        if slot is not None:
            self._codes[slot], self._ids[slot], self._labels[slot] = code, clip_id, label
            self._slots[label].append(slot)

    def draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The codes and labels of `count` different clips, or of all if there are fewer."""
        slots = random.choice(self._size, min(count, self._size), replace=False)
        return self._codes[slots], self._labels[slots]

    def codes_at(self, slots: np.ndarray) -> np.ndarray:
        return self._codes[slots]

    def _grow(self) -> int:
        if self._size == len(self._ids):
            room = min(max(2 * self._size, 64), self.capacity)
            self._codes, self._ids, self._labels = (
                np.resize(held, (room, *held.shape[1:]))
                for held in (self._codes, self._ids, self._labels)
            )
        self._size += 1
        return self._size - 1

    def _free_slot(self, random: np.random.Generator) -> int | None:
        """None if the one to leave is the one that arrives."""
        largest = int(self._counts.argmax())
        slots, place = self._slots[largest], random.integers(self._counts[largest])
        self._counts[largest] -= 1
        if place == len(slots):
            return None
        slots[place], slots[-1] = slots[-1], slots[place]
        return slots.pop()
