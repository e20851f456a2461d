"""Shares a clip's bytes among its tubes, so that still and flat regions take few.

A tube's coefficients fall into bands. A *pattern* says how many bytes each band gets, and each
tube takes the pattern that suits its energies at the price that the clip can afford.
"""

import numpy as np
import torch
from torch import Tensor

from vcodes.compressors.search import argmin, group_sums

_PRICE_RANGE = (-6.0, 22.0)  # log2 of the squared error that one byte is worth
_BISECTIONS = 7


def choose_patterns(energy: Tensor, left: Tensor, sizes: Tensor, budget: int) -> Tensor:
    """A pattern for each tube `(B, N)`, with at most `budget` bytes for each clip.

    `energy` is `(B, N, bands)`. `left` `(patterns, bands)` is the share of a band's energy that
    a pattern leaves as error. Pattern 0 is empty, so some choice always fits.
    """
    errors = energy @ left.T
    low, high = (energy.new_full((len(energy), 1), bound) for bound in _PRICE_RANGE)
    fitting = torch.zeros(errors.shape[:2], dtype=torch.long, device=errors.device)
    richer = fitting
    costs = sizes.to(errors.dtype)
    for _ in range(_BISECTIONS):
        price = (low + high) / 2
        choice = argmin(errors + price.exp2()[..., None] * costs)
        fits = sizes[choice].sum(1, keepdim=True) <= budget
        low, high = torch.where(fits, low, price), torch.where(fits, price, high)
        fitting, richer = torch.where(fits, choice, fitting), torch.where(fits, richer, choice)
    # What is left of the budget goes to the first tubes that a lower price would upgrade.
    spare = budget - sizes[fitting].sum(1, keepdim=True)
    extra = sizes[richer] - sizes[fitting]
    return torch.where((extra > 0) & (extra.clamp(min=0).cumsum(1) <= spare), richer, fitting)


def fit_patterns(energy: Tensor, count: int, stages: int, decay: float, budget: int) -> Tensor:
    """`count` patterns for clips like these, by Lloyd's algorithm."""
    tubes = energy.flatten(0, 1)
    if count == 1:
        return _best_levels(tubes.mean(0)[None], budget // energy.shape[1], stages, decay)
    # Each clip sets its own price, so energies are comparable in units of that price.
    gains = ((clip[..., None] * decay ** torch.arange(stages)).numpy() for clip in energy)
    kept = min(max(budget, 1), energy[0].numel() * stages)
    prices = torch.tensor([np.partition(own, -kept, None)[-kept] for own in gains]).clamp(min=1)
    tubes = (energy / prices[:, None, None]).flatten(0, 1)

    def ideal(energies: Tensor) -> Tensor:
        levels = (energies[..., None] * decay ** torch.arange(stages) >= 1).sum(-1)
        levels[0] = 0
        return levels

    levels = ideal(tubes[torch.randint(len(tubes), (count,))])
    costs = tubes.new_empty(len(tubes), count)
    for _ in range(12):
        torch.addmm(levels.sum(1) * (1 - decay), tubes, (decay**levels).T, out=costs)
        choice = argmin(costs)
        members = torch.bincount(choice, minlength=count)[:, None]
        # An unused pattern restarts at a tube that the others serve badly.
        restarts = torch.multinomial(costs.amin(1) + 1e-6, count, replacement=True)
        centres = group_sums(tubes, choice, count) / members
        levels = ideal(torch.where(members > 0, centres, tubes[restarts]))
    return levels


def _best_levels(energy: Tensor, size: int, stages: int, decay: float) -> Tensor:
    gains = ((energy[..., None] + 1e-6) * decay ** torch.arange(stages)).flatten(1)
    bought = torch.zeros_like(gains).scatter_(1, gains.topk(min(size, gains.shape[1]))[1], 1)
    return bought.unflatten(1, (-1, stages)).sum(-1).long()
