"""Moving values between the coefficients of tubes and their bands.

Coefficients are `(B × tubes in time, frequencies, h, w, components)`: as images with channels
last, for which convolutions have their quickest code.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_FAR = 1 << 60


@dataclass(frozen=True)
class TubeLayout:
    """`order` `(bands, width)` numbers coefficients by frequency, then by component."""

    order: Tensor
    frequencies: int
    components: int

    def bands(self, coefficients: Tensor, clips: int) -> Tensor:
        """`(clips, tubes, bands, width)`."""
        count, _, rows, columns, step = coefficients.shape
        flat, frame = coefficients.contiguous().flatten(1), rows * columns * step
        from_each_tube = flat.unfold(1, flat.shape[1] - frame + step, step)
        offsets = self._offsets(frame, step).flatten().expand(count, rows * columns, -1)
        return from_each_tube.gather(-1, offsets).view(clips, -1, *self.order.shape)

    def written(self, onto: Tensor, bands: Tensor, values: Tensor) -> Tensor:
        """The coefficients `onto`, with the `values` of some bands in place of their own."""
        places = self._places(bands, *onto.shape[2:])
        return onto.reshape(-1).scatter(0, places, values.flatten()).view(onto.shape)

    def alone(
        self, shape: tuple[int, int, int], kept: int, bands: Tensor, values: Tensor
    ) -> Tensor:
        """The first `kept` components of `shape` tubes, which are zero outside these bands."""
        (count, rows, columns), kept = shape, min(kept, self.components)
        size = count * self.frequencies * rows * columns * kept
        places = self._places(bands, rows, columns, kept).clamp_(max=size)
        flat = values.new_zeros(size + 1).scatter_(0, places, values.flatten())
        return flat[:size].view(count, self.frequencies, rows, columns, kept)

    def _places(self, bands: Tensor, rows: int, columns: int, kept: int) -> Tensor:
        tubes, area = bands // len(self.order), rows * columns
        starts = (tubes + tubes // area * area * (self.frequencies - 1)) * kept
        offsets = self._offsets(area * kept, kept).index_select(0, bands - tubes * len(self.order))
        return offsets.add_(starts[:, None]).flatten()

    def _offsets(self, frame: int, kept: int) -> Tensor:
        """From a tube's first coefficient. Components that are not `kept` lie far past the end."""
        frequency, component = self.order // self.components, self.order % self.components
        return torch.where(component < kept, frequency * frame + component, _FAR)
