"""The Ray engine: an actor for each GPU, or else for each node, fed one unit at a time."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any, Generic, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from vcodes.errors import InputError, VcodesError
from vcodes.jobs.engines import R, Setup, U, W
from vcodes.jobs.runtime import worker_count

_UNITS_AHEAD = 4  # for each worker: how far the others may run past a slow unit
_DEATHS = 4  # in a row on one seat, or under one unit, before the job gives up
_LOOK_SECONDS = 2  # between looks for nodes that have joined


class Seat(NamedTuple):
    node: str
    number: int
    cores: int
    gpus: int


class Actor:
    def start(self, setup: Setup[Any], device: str, cores: int) -> None:
        self.stack = ExitStack()
        self.worker = setup(self.stack, device, cores)

    def run(self, work: Callable[[Any, U], R], unit: U) -> R:
        return work(self.worker, unit)


def seats_of(nodes: list[dict[str, Any]], device: str, workers: int | None) -> list[Seat]:
    """Where there are GPUs only they work, since a CPU's codes can differ from a GPU's."""
    owned = {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}
    on_gpus = device != "cpu" and any(own.get("GPU", 0) >= 1 for own in owned.values())
    seats = []
    for node, own in owned.items():
        cores, gpus = int(own.get("CPU", 0)), int(own.get("GPU", 0))
        if cores and (gpus or not on_gpus):
            most = max(cores // gpus, 1) if on_gpus else cores
            share = min(worker_count(workers), most) if workers else most
            count = min(gpus, cores) if on_gpus else cores // share
            seats += [Seat(node, number, share, int(on_gpus)) for number in range(count)]
    return seats


class RayCrew(Generic[W]):
    """Ray's own retries restart an actor where there is room, and wait for ever if there is
    none. So a dead actor's unit goes to the next idle one here."""

    def __init__(self, stack: ExitStack, setup: Setup[W], device: str, workers: int | None) -> None:
        if not ray.is_initialized():
            _connect()
            stack.callback(ray.shutdown)
        stack.callback(self._dismiss)
        self._setup, self._device, self._workers = ray.put(setup), device, workers
        self._actors: dict[Seat, Any] = {}
        self._idle: list[Seat] = []
        self._calls: dict[Any, Seat] = {}
        self._deaths: Counter[object] = Counter()

    def map(self, work: Callable[[W, U], R], units: Iterable[U]) -> Iterator[R]:
        numbered = enumerate(units)
        unfinished: dict[int, U] = {}
        running: dict[Any, int] = {}
        results: dict[int, R] = {}
        turn = 0
        while True:
            self._hire()
            room = _UNITS_AHEAD * max(len(self._actors), 1) - len(unfinished) - len(results)
            unfinished.update(islice(numbered, max(room, 0)))
            if not unfinished:
                return
            for number in sorted(unfinished.keys() - running.values())[: len(self._idle)]:
                seat = self._idle.pop()
                call = self._actors[seat].run.remote(work, unfinished[number])
                self._calls[call], running[call] = seat, number
            for call in ray.wait(list(self._calls), timeout=_LOOK_SECONDS)[0]:
                done = running.pop(call, None)
                survived, result = self._collect(call, done)
                if survived and done is not None:
                    results[done] = result
                    del unfinished[done]
            while turn in results:
                yield results.pop(turn)
                turn += 1

    def _hire(self) -> None:
        seats = seats_of(ray.nodes(), self._device, self._workers)
        if not seats:
            raise VcodesError("the Ray cluster has no live node with a CPU. Add one and run again.")
        for seat in seats:
            if seat not in self._actors:
                actor: Any = ray.remote(Actor).options(
                    num_cpus=seat.cores,
                    num_gpus=seat.gpus,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(seat.node, soft=False),
                )
                self._actors[seat] = actor = actor.remote()
                self._calls[actor.start.remote(self._setup, self._device, seat.cores)] = seat

    def _collect(self, call: Any, unit: int | None) -> tuple[bool, Any]:
        seat = self._calls.pop(call)
        try:
            result = ray.get(call)
        except RayTaskError as error:
            raise error.cause from error
        except RayError as error:  # the actor or its node is gone
            ray.kill(self._actors.pop(seat))
            blamed = seat if unit is None else unit
            self._deaths[blamed] += 1
            alive = any(node["Alive"] and node["NodeID"] == seat.node for node in ray.nodes())
            if self._deaths[blamed] >= _DEATHS and alive:
                raise VcodesError(
                    f"Ray's workers died {_DEATHS} times at the same work. If they ran out of "
                    f"memory, lower --workers. Ray says: {error}"
                ) from None
            return False, None
        self._deaths.pop(seat if unit is None else unit, None)
        self._idle.append(seat)
        return True, result

    def _dismiss(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor)


def _connect() -> None:
    # Left to itself Ray would start a cluster, and that queries cloud metadata addresses.
    address = os.environ.get("RAY_ADDRESS", "auto")
    try:
        ray.init(address, logging_level=logging.WARNING)
    except ConnectionError:
        raise InputError(
            f"--engine ray found no cluster at the address {address!r}. Start one with "
            "`ray start --head`, or name it in RAY_ADDRESS."
        ) from None
