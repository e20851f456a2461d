from collections.abc import Iterable

import torch
from torch import Tensor, nn

from vcodes.compressors.base import Compressor
from vcodes.recipe import ClipSettings, Settings


class GridConfig(Settings):
    channels: int = 64
    stages: int = 6


class GridCodec(Compressor):
    architecture = "grid"
    Config = GridConfig
    vocabulary = 256

    def __init__(self, config: GridConfig, clips: ClipSettings) -> None:
        super().__init__(config, clips)
        self.basis = nn.Parameter(torch.randn(1536, config.channels) / 40)
        self.codebooks = nn.Parameter(torch.randn(config.stages, 256, config.channels))

    def code_shape(self, clips: ClipSettings) -> tuple[int, int, int, int]:
        return (clips.frames // 8, clips.size // 8, clips.size // 8, self.config.stages)

    def _patches(self, pixels: Tensor) -> Tensor:
        cells = pixels.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).unflatten(1, (-1, 8))
        return cells.permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4) / 128 - 1

    @torch.no_grad()
    def fit(self, batches: Iterable[Tensor]) -> None:
        patches = torch.cat([self._patches(self._as_pixels(b)).flatten(0, 3) for b in batches])
        self.basis.copy_(torch.linalg.eigh(patches.T @ patches)[1].flip(1)[:, : self.basis.shape[1]])
        rest = patches @ self.basis
        for codebook in self.codebooks:
            codebook.copy_(rest[torch.randint(len(rest), (256,))])
            for _ in range(4):
                nearest = torch.cdist(rest, codebook).argmin(1)
                codebook.index_reduce_(0, nearest, rest, "mean", include_self=False)
            rest = rest - codebook[nearest]

    def _encode(self, pixels: Tensor) -> Tensor:
        rest, codes = self._patches(pixels) @ self.basis, []
        for codebook in self.codebooks:
            codes.append((codebook.square().sum(1) - 2 * rest @ codebook.T).argmin(-1))
            rest = rest - codebook[codes[-1]]
        return torch.stack(codes, -1)

    def _embed(self, codes: Tensor) -> Tensor:
        stages = torch.arange(self.config.stages)
        return self.codebooks[stages, codes].sum(-2).movedim(-1, 1)

    def _decode(self, codes: Tensor) -> Tensor:
        cells = (self._embed(codes).movedim(1, -1) @ self.basis.T).unflatten(-1, (8, 8, 8, 3))
        pixels = cells.permute(0, 1, 4, 2, 5, 3, 6, 7).flatten(5, 6).flatten(3, 4).flatten(1, 2)
        return (pixels + 1) * 128
