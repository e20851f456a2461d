from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    file: str
    problem: str
    clips: tuple[int, ...] = ()
