"""Trains a compressor's augmenter, with the compressor frozen."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vcodes.compressors import Compressor
from vcodes.compressors.augmenter import Views
from vcodes.compressors.base import full_precision


class AugmenterLesson(nn.Module):
    """Its loss is how far augmented codes are from the codes of truly transformed clips."""

    learning_rate = 3e-3
    batch_clips = 4

    def __init__(self, compressor: Compressor) -> None:
        super().__init__()
        blank = torch.zeros(1, *compressor.code_shape(compressor.clips), dtype=torch.long)
        compressor.add_augmenter(compressor.embed(blank).shape[1])
        for name, parameter in compressor.named_parameters():
            parameter.requires_grad_(name.startswith("augmenter."))
        self.compressor = compressor

    def train(self, mode: bool = True) -> "AugmenterLesson":
        return super().train(False)  # nothing frozen may drift, such as a plug-in's batch norm

    def loss(self, pixels: Tensor) -> Tensor:
        assert self.compressor.augmenter is not None
        views = Views.random(len(pixels))
        plain, wanted = self.pair(pixels, views)
        return F.l1_loss(self.compressor.augmenter(plain, views).float(), wanted)

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), learning_rate)

    def after_step(self, shared: bool = False) -> None:
        pass

    @torch.no_grad()
    def pair(self, pixels: Tensor, views: Views) -> tuple[Tensor, Tensor]:
        compressor = self.compressor
        pixels = pixels.to(compressor.device)
        with full_precision(pixels):
            plain, wanted = compressor.encode(pixels), compressor.encode(views.of_pixels(pixels))
            return compressor.embed(plain), compressor.embed(wanted)

    def errors(self, pixels: Tensor, views: Views) -> tuple[float, float]:
        """The mean absolute error of the augmenter, and that of only moving the grid."""
        plain, wanted = self.pair(pixels, views)
        guesses = self.compressor.augment(plain, views), views.of_grid(plain)
        learned, moved = (F.l1_loss(guess, wanted).item() for guess in guesses)
        return learned, moved
