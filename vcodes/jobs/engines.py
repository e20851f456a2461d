"""Engines run a job's units: in this process, or on a Ray cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Generic, Literal, Protocol, TypeVar

from vcodes.errors import InputError, missing_extra

Engine = Literal["local", "ray"]
W = TypeVar("W")
W_co = TypeVar("W_co", covariant=True)
U = TypeVar("U")
R = TypeVar("R")

# Loads what a worker keeps between units, given where to leave it, its device and its cores.
Setup = Callable[[ExitStack, str, int | None], W]


class Crew(Protocol[W_co]):
    def map(self, work: Callable[[W_co, U], R], units: Iterable[U]) -> Iterator[R]:
        """Each unit's result, in order. A unit may run twice, so it must commit nothing."""


class LocalCrew(Generic[W]):
    def __init__(self, worker: W) -> None:
        self.worker = worker

    def map(self, work: Callable[[W, U], R], units: Iterable[U]) -> Iterator[R]:
        return (work(self.worker, unit) for unit in units)


def require_engine(engine: str) -> None:
    if engine == "ray":
        try:
            import ray  # noqa: F401
        except ImportError:
            raise missing_extra("ray", "--engine ray") from None
    elif engine != "local":
        raise InputError(f"--engine is local or ray, not {engine!r}")


def open_crew(
    stack: ExitStack, engine: Engine, setup: Setup[W], device: str, workers: int | None
) -> Crew[W]:
    if engine == "local":
        return LocalCrew(setup(stack, device, workers))
    from vcodes.jobs.cluster import RayCrew

    return RayCrew(stack, setup, device, workers)
