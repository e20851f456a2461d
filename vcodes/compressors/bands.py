"""Residual codebooks for the bands of tubes, and where their bytes lie in a code.

A code is one byte for each tube's pattern, then each band's bytes in turn, then zeros. With a
single pattern the first part is left out, and every tube's bytes stay at its place in the grid.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vcodes.compressors.allocation import choose_patterns, fit_patterns
from vcodes.compressors.search import group_sums, kmeans, nearest

_FIT_VECTORS = 40_000
# Residual codebooks reach about this share of the rate-distortion bound's exponent.
_EFFICIENCY = 0.85
# An error this far below that of quantising leaves a new search nothing to gain.
_NEGLIGIBLE = 1 / 32


@dataclass(frozen=True)
class _Level:
    """The bands of a batch that get the same number of bytes."""

    count: int  # of bytes for each
    bands: Tensor  # `(n,)` indices into the batch's bands, flattened
    places: Tensor  # `(n, count)` indices into the batch's codes, flattened
    gains: Tensor  # `(n, 1)`

    def read(self, codes: Tensor) -> Tensor:
        return codes.take(self.places)

    def vectors(self, bands: Tensor) -> Tensor:
        return bands.flatten(0, 2).index_select(0, self.bands).div_(self.gains)


class BandQuantiser(nn.Module):
    """Maps bands `(B, tubes, bands, width)` to codes `(B, tubes × tube_bytes)` and back."""

    levels: Tensor
    gains: Tensor

    def __init__(self, bands: int, width: int, stages: int, patterns: int, tube_bytes: int) -> None:
        super().__init__()
        self.tube_bytes = tube_bytes
        self.header = int(patterns > 1)
        self.decay = 2 ** (-16 * _EFFICIENCY / width)  # of a band's error, for each further byte
        # Each level has codebooks of its own, in units of the error that it leaves. Training
        # then moves precise bands as gently as coarse ones.
        self.codebooks = nn.ParameterList(
            torch.randn(count, 256, width) for count in range(1, stages + 1)
        )
        self.register_buffer("gains", torch.ones(patterns, bands))
        self.register_buffer("levels", torch.zeros(patterns, bands, dtype=torch.uint8))

    def fit(self, bands: Tensor) -> None:
        patterns, stages = len(self.levels), len(self.codebooks)
        energy = _energy(bands)
        budget = self._budget(bands.shape[1])
        self.levels.copy_(fit_patterns(energy, patterns, stages, self.decay, budget))
        chosen = self._choose(bands)
        errors = (energy / bands.shape[-1] + 1) * (self.decay**self.levels)[chosen]
        members = torch.bincount(chosen.flatten(), minlength=patterns)[:, None]
        totals = group_sums(errors.sqrt().flatten(0, 1), chosen.flatten(), patterns)
        self.gains.copy_((totals + 8) / (members + 1))  # an unused pattern gets a usual gain
        used = {level.count: level for level in self._levels(chosen)}
        for count, codebooks in enumerate(self.codebooks, start=1):
            # Random vectors keep a small or dull sample from leaving entries unused.
            rest = torch.randn(2048, bands.shape[-1]) / self.decay ** (count / 2)
            weights = torch.full((len(rest),), 0.5)
            if level := used.get(count):
                drawn = torch.randperm(len(level.bands))[:_FIT_VECTORS]
                rest = torch.cat([rest, level.vectors(bands)[drawn]])
                weights = torch.cat([weights, level.gains[drawn, 0]])
            for codebook in codebooks:
                codebook.copy_(kmeans(rest, weights, 256, rounds=8))
                rest = rest - codebook[nearest(rest, codebook)]

    def quantise(self, bands: Tensor) -> Tensor:
        patterns = self._choose(bands)
        codes = patterns.new_zeros(len(bands), bands.shape[1] * self.tube_bytes)
        if self.header:
            codes[:, : patterns.shape[1]] = patterns
        for level in self._levels(patterns):
            codes.view(-1)[level.places] = self._search(level.vectors(bands), level.count)
        return codes

    def dequantise(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The few bands that have bytes: their flat indices `(n,)`, and values `(n, width)`."""
        bands, values = [codes.new_empty(0)], [self.codebooks[0][0, :0]]
        for level in self._levels(self._patterns(codes)):
            bands.append(level.bands)
            values.append(self._look_up(level.read(codes)) * level.gains)
        return torch.cat(bands), torch.cat(values)

    def requantise(self, codes: Tensor, source: "BandQuantiser") -> Tensor:
        """Carry over the codes of a quantiser that differs from this one in its codebooks only.

        A band changes only where other bytes come closer to its old value. Greedy search does
        not find its way back to its own output, so searching afresh would wear codes out.
        """
        codes = codes.clone()
        for level in self._levels(self._patterns(codes)):
            old = level.read(codes)
            wanted = source._look_up(old)
            errors = (wanted - self._look_up(old)).square_().sum(1)
            moved = (errors > wanted.shape[1] * _NEGLIGIBLE).nonzero()[:, 0]
            if len(moved):
                rest = wanted[moved]
                new = self._search(rest, level.count)
                closer = rest.square_().sum(1) < errors[moved]
                codes.view(-1)[level.places[moved[closer]]] = new[closer]
        return codes

    def _budget(self, tubes: int) -> int:
        return tubes * (self.tube_bytes - self.header)

    def _choose(self, bands: Tensor) -> Tensor:
        budget = self._budget(bands.shape[1])
        return choose_patterns(_energy(bands), self.decay**self.levels, self.levels.sum(1), budget)

    def _patterns(self, codes: Tensor) -> Tensor:
        return codes[:, : codes.shape[1] // self.tube_bytes].clamp(max=len(self.levels) - 1)

    def _levels(self, patterns: Tensor) -> Iterator[_Level]:
        clips, tubes = patterns.shape
        size, device = tubes * self.tube_bytes, patterns.device
        levels = self.levels.index_select(0, patterns.flatten()).view(clips, -1)
        ends = levels.cumsum(1, dtype=torch.int32).add_(tubes * self.header)
        levels = (levels * (ends <= size)).flatten()  # any bytes decode, even ones that overrun
        ends += size * torch.arange(clips, device=device, dtype=torch.int32)[:, None]
        bands = levels.nonzero()[:, 0]
        counts, by_count = levels.take(bands).sort(stable=True)
        bands = bands.take(by_count)
        stops = ends.take(bands).long()[:, None]
        gains = self.gains.index_select(0, patterns.flatten()).take(bands)[:, None]
        first = 0
        for count, members in enumerate(torch.bincount(counts).tolist()):
            if members:
                own = slice(first, first := first + members)
                places = stops[own] + torch.arange(-count, 0, device=device)
                yield _Level(count, bands[own], places, gains[own])

    def _search(self, rest: Tensor, count: int) -> Tensor:
        """`(n, count)` bytes for the vectors `rest`, which become their errors."""
        entries = []
        for codebook in self.codebooks[count - 1]:
            entries.append(nearest(rest, codebook))
            rest -= codebook.index_select(0, entries[-1])
        return torch.stack(entries, 1)

    def _look_up(self, entries: Tensor) -> Tensor:
        count = entries.shape[1]
        rows = entries + 256 * torch.arange(count, device=entries.device)
        return F.embedding_bag(rows, self.codebooks[count - 1].flatten(0, 1), mode="sum")


def _energy(bands: Tensor) -> Tensor:
    return torch.linalg.vector_norm(bands, dim=-1).square_()
