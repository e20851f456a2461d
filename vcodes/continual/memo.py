"""A bounded cache of tensors."""

from collections.abc import Hashable
from threading import Lock

import torch
from torch import Tensor

_SLAB_BYTES = 64 * 2**20


class Memo:
    """Keeps copies of the first `most_bytes` that it is given.

    They lie in large slabs. Allocated one by one among a network's temporaries, they would keep
    many times their size from being used again.
    """

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._values: dict[Hashable, Tensor] = {}
        self._free: dict[Hashable, list[Tensor]] = {}
        self._lock = Lock()

    def get(self, key: Hashable) -> Tensor | None:
        return self._values.get(key)

    def keep(self, key: Hashable, value: Tensor) -> bool:
        """Whether there was room. The copy is laid out in memory as `value` is."""
        free = self._free.setdefault((value.shape, value.stride(), value.dtype), [])
        with torch.inference_mode(False), self._lock:
            if not free:
                count = min(max(_SLAB_BYTES, value.nbytes), self._room) // value.nbytes
                self._room -= count * value.nbytes
                like = torch.empty_like(value, device="meta")
                slab = value.new_empty(count, value.numel())
                free += [row.as_strided(like.shape, like.stride()) for row in slab]
            if not free:
                return False
            self._values[key] = free.pop().copy_(value)
        return True
