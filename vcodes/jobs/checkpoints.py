"""The state of an unfinished training run, kept in the folder of its store or its run."""

import json
from contextlib import suppress
from copy import copy
from hashlib import sha256
from typing import Any, Self

import safetensors.torch
import torch
from torch import nn

from vcodes.store.files import Files
from vcodes.store.log import prepare_folder

_AUGMENTER = ".augmenter"


class Checkpoint:
    """`request` describes the run. A checkpoint of another run, or a damaged one, is ignored."""

    def __init__(
        self, files: Files, version: str, request: dict[str, Any], in_store: bool = True
    ) -> None:
        self.files, self._in_store = files, in_store
        self.path = f"training/{version}.checkpoint"
        self._request = json.dumps(request, sort_keys=True).encode()

    def for_augmenter(self) -> Self:
        other = copy(self)
        other.path += _AUGMENTER
        return other

    def save(self, model: nn.Module, optimiser: torch.optim.Optimizer, place: Any) -> None:
        tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        for number, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{name}": tensor for name, tensor in state.items()}
        tensors["place/"] = torch.frombuffer(
            bytearray(json.dumps(place), "ascii"), dtype=torch.uint8
        )
        data = safetensors.torch.save({name: t.cpu().contiguous() for name, t in tensors.items()})
        if self._in_store:
            prepare_folder(self.files)
        self.files.replace(self.path, self._digest(data) + data)

    def load(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> Any:
        """Put the saved state into both, and return the saved place, or None."""
        saved = b""
        with suppress(FileNotFoundError):
            saved = self.files.read(self.path)
        if saved[:32] != self._digest(saved[32:]):
            return None
        groups: dict[str, dict[str, torch.Tensor]] = {}
        for key, tensor in safetensors.torch.load(saved[32:]).items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        model.load_state_dict(groups.pop("model"))
        place = json.loads(groups.pop("place")[""].numpy().tobytes())
        state = {int(number): tensors for number, tensors in groups.items()}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return place

    def discard(self) -> None:
        self.files.delete(self.path + _AUGMENTER)
        self.files.delete(self.path)

    def _digest(self, data: bytes) -> bytes:
        return sha256(self._request + data).digest()
