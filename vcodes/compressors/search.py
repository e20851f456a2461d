"""Nearest-neighbour search and k-means, for codebooks of any compressor."""

import torch
from torch import Tensor

from vcodes.compressors.blocking import in_cache

_SPREAD_STEPS = 8


def argmin(scores: Tensor) -> Tensor:
    """The place of each row's smallest score."""
    if scores.is_cpu:  # NumPy's is vectorised, and several times quicker than torch's
        return torch.from_numpy(scores.numpy().argmin(-1))
    return scores.argmin(-1)


@torch.no_grad()
def nearest(vectors: Tensor, codebook: Tensor) -> Tensor:
    """For each of `(n, d)` vectors, the index of the closest of `(k, d)` entries."""
    # With a column of ones, one product gives the distances, less what all entries share.
    entries = torch.cat([codebook * -2, codebook.square().sum(1, keepdim=True)], 1).T
    vectors = torch.nn.functional.pad(vectors, (0, 1), value=1)
    parts = in_cache(vectors, 2 * min(len(codebook), 256))
    return torch.cat([argmin(part @ entries) for part in parts])


def group_sums(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, groups, values)


def spread_out(vectors: Tensor, size: int) -> Tensor:
    """A start for `kmeans`, as k-means++ draws it, but several entries at a time."""
    chosen, errors = [], torch.ones(len(vectors))
    for count in map(len, torch.arange(size).tensor_split(min(size, _SPREAD_STEPS))):
        chosen.append(new := vectors[torch.multinomial(errors + 1e-12, count, replacement=True)])
        distances = (vectors - new[nearest(vectors, new)]).square_().sum(1)
        errors = errors.minimum(distances) if len(chosen) > 1 else distances
    return torch.cat(chosen)


def kmeans(
    vectors: Tensor, weights: Tensor, size: int, rounds: int, start: Tensor | None = None
) -> Tensor:
    """A codebook of `size` entries that minimises the weighted squared error."""
    draws = torch.multinomial(weights + 1e-12, size * (rounds + 1), replacement=True)
    restarts = vectors[draws].view(rounds + 1, size, -1)
    codebook = restarts[-1] / 2 if start is None else start
    for restart in restarts[:-1]:
        groups = nearest(vectors, codebook)
        mass = group_sums(weights, groups, size)[:, None]
        centres = group_sums(vectors * weights[:, None], groups, size) / mass
        codebook = torch.where(mass > 0, centres, restart)
    return codebook
