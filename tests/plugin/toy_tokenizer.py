"""A causal tokenizer as a user's package would add it: 1 + 4n frames, and 2¹⁸ tokens."""

import torch
from torch import nn
from torch.nn import functional as F

import vcodes

LEVELS = 64  # for each of three channels


class ToyTokenizer(vcodes.Compressor):
    architecture = "toy"
    vocabulary = LEVELS**3

    def __init__(self, config, clips):
        super().__init__(config, clips)
        self.into = nn.Parameter(torch.eye(3))
        self.out_of = nn.Parameter(torch.eye(3) * 0.98)

    def code_shape(self, clips):
        return 1 + (clips.frames - 1) // 4, clips.size // 4, clips.size // 4, 1

    def loss(self, pixels):
        digits = self._digits(pixels)
        return F.mse_loss(self._pixels(digits + (digits.round() - digits).detach()), pixels.float())

    def _encode(self, pixels):
        return (self._digits(pixels).round().long() * LEVELS ** torch.arange(3)).sum(-1, True)

    def _decode(self, codes):
        return self._pixels((codes // LEVELS ** torch.arange(3) % LEVELS).float())

    def _embed(self, codes):
        return (codes // LEVELS ** torch.arange(3) % LEVELS / LEVELS).movedim(-1, 1)

    def _digits(self, pixels):
        frames = torch.cat([pixels[:, :1].expand(-1, 3, -1, -1, -1), pixels], 1)
        cells = F.avg_pool3d(frames.movedim(-1, 1) / 255, 4).movedim(1, -1)
        return (cells @ self.into).clamp(0, 1) * (LEVELS - 1)

    def _pixels(self, digits):
        cells = (digits / (LEVELS - 1) @ self.out_of).movedim(-1, 1)
        return F.interpolate(cells, scale_factor=4).movedim(1, -1)[:, 3:] * 255
