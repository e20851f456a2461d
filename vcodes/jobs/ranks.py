"""Training on several processes, as `torchrun` starts them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed, nn

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`. All ranks wait for each other here."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def share_weights(self, model: nn.Module) -> None:
        if self.size > 1:
            for tensor in model.state_dict().values():
                distributed.broadcast(tensor, 0)

    def add_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        if self.size > 1:
            trained = [parameter for parameter in parameters if parameter.requires_grad]
            flat = nn.utils.parameters_to_vector(
                torch.zeros_like(p) if p.grad is None else p.grad.contiguous() for p in trained
            )
            distributed.all_reduce(flat)
            for parameter, total in zip(
                trained, flat.split([p.numel() for p in trained]), strict=True
            ):
                parameter.grad = total.view(parameter.shape)


@contextmanager
def join_ranks(device: torch.device) -> Iterator[Ranks]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    started_here = not distributed.is_initialized()
    if started_here:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Ranks(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        if started_here:
            distributed.destroy_process_group()
