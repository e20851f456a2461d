"""How the ranks of a job share the steps of an epoch."""

import os
from dataclasses import dataclass

import numpy as np
import torch.distributed as dist

from vcodes.errors import InputError


@dataclass(frozen=True)
class Ranks:
    rank: int
    world_size: int

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise InputError(
                f"rank must be from 0 to world_size - 1, but rank is {self.rank} and world_size "
                f"is {self.world_size}."
            )

    def share(self, global_batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """This rank's part of a global batch, and which of it is not padding."""
        size = -(-len(global_batch) // self.world_size)
        places = np.arange(self.rank * size, (self.rank + 1) * size)
        return global_batch.take(places, mode="clip"), places < len(global_batch)


def given_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    if rank is None and world_size in (None, 1):
        return Ranks(0, 1) if world_size else None
    if rank is None or world_size is None:
        raise InputError("Give both rank and world_size, or neither to use torch.distributed's.")
    return Ranks(rank, world_size)


def group_ranks() -> Ranks | None:
    if dist.is_available() and dist.is_initialized():
        return Ranks(dist.get_rank(), dist.get_world_size())
    return None


def lone_rank() -> Ranks:
    if os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
        raise InputError(
            f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, but torch.distributed is not initialised, "
            "so every rank would read the same clips. Call init_process_group before you use "
            "the loader, or give it rank= and world_size=."
        )
    return Ranks(0, 1)
