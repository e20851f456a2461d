"""Where a job runs: its device, its threads, its batches and its share of the work."""

import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from time import perf_counter, thread_time
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from vcodes.errors import InputError
from vcodes.prefetch import in_order
from vcodes.recipe import ClipSettings

if TYPE_CHECKING:
    import torch

T = TypeVar("T")
MAX_WORKERS = 1024
_BATCH_VALUES = {"cpu": 5_000_000, "accelerator": 80_000_000}


@dataclass(frozen=True)
class Part:
    """One of `total` shares of a job, which processes can take with no coordinator."""

    number: int = 0
    total: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Self:
        if text is None:
            return cls()
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
        if not match or not int(match[1]) < int(match[2]):
            raise InputError(f"--part takes I/N with I from 0 to N-1, such as 0/8, not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def owner(self, name: str) -> int:
        return zlib.crc32(name.encode()) % self.total

    def owns(self, name: str) -> bool:
        return self.owner(name) == self.number


def worker_count(workers: int | None) -> int:
    """By default, one for each core that this process may use."""
    if workers is None:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not 0 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers must be from 1 to {MAX_WORKERS}, not {workers}")
    return max(workers, 1)


def pick_device(name: str) -> "torch.device":
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name.lower())
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"--device {name} is not usable ({reason}). Try auto or cpu.") from None
    return device


def mixed_precision(device: "torch.device") -> "torch.autocast":
    import torch

    mixed = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=mixed)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class ModelRunner:
    """Runs a model on batches in the background.

    On a CPU each batch gets one thread and batches run side by side. That is quicker than
    sharing each product among threads, and the result does not depend on their number.
    """

    def __init__(self, device: "torch.device", workers: int, settings: ClipSettings) -> None:
        self.on_cpu = device.type == "cpu"
        self.lanes = workers if self.on_cpu else 2  # one copies while the other computes
        values = _BATCH_VALUES["cpu" if self.on_cpu else "accelerator"]
        self.batch_clips = min(max(values // prod(settings.shape), 1), 256)
        self._spent: list[float] = []
        self._threads = ThreadPoolExecutor(self.lanes)
        self._single_threaded = torch_threads(1)

    def __enter__(self) -> Self:
        self._single_threaded.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._single_threaded.__exit__(None, None, None)

    @property
    def seconds(self) -> float:
        return sum(self._spent)

    def submit(self, model: Callable[[Any], "torch.Tensor"], batch: Any) -> Future[np.ndarray]:
        return self._threads.submit(self._run, model, batch)

    def map(
        self, model: Callable[[Any], "torch.Tensor"], batches: Iterable[Any]
    ) -> Iterator[np.ndarray]:
        return in_order(map(partial(self.submit, model), batches), 2 * self.lanes)

    def _run(self, model: Callable[[Any], "torch.Tensor"], batch: Any) -> np.ndarray:
        import torch

        clock = thread_time if self.on_cpu else perf_counter
        began = clock()
        with torch.inference_mode():
            result = model(batch).cpu().numpy()
        self._spent.append(clock() - began)
        return result
