"""Starts a stack of halving convolutions, and its mirror, at the PCA of their inputs.

From random weights the VQ-VAE spends its first thousands of steps finding about this.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_NOISE = 0.02  # of the random weights stays, so that paired channels can come apart


@torch.no_grad()
def start_at_pca(
    downs: list[nn.Conv2d], ups: list[nn.ConvTranspose2d], images: Tensor, groups: int
) -> None:
    """`ups[i]` undoes `downs[i]`. The last layer deals its components among `groups` slices.

    A ReLU lies between layers, so each component passes as two channels of opposite sign.
    """
    signal = images
    for down, up in zip(downs, ups, strict=True):
        is_first, is_last = down is downs[0], down is downs[-1]
        blocks = F.pixel_unshuffle(signal, 2).movedim(1, -1).flatten(0, 2).double()
        axes = torch.linalg.eigh(blocks.T @ blocks)[1].flip(1).T.float()
        count = down.out_channels if is_last else down.out_channels // 2
        axes = F.pad(axes, (0, 0, 0, count - len(axes)))
        if is_last:
            # Back and forth, so that the slices get about equal variance.
            ranks = torch.arange(count).view(-1, groups)
            ranks[1::2] = ranks[1::2].flip(1)
            axes = axes[ranks.T.flatten()]
        kernel = axes.view(count, signal.shape[1], 2, 2)
        signal = F.conv2d(signal, kernel / 2, stride=2)
        kernel = kernel if is_first else torch.cat([kernel, -kernel], 1)
        kernel = kernel if is_last else torch.cat([kernel, -kernel])
        for layer, scale in ((down, 1 / 2), (up, 2)):
            for parameter in layer.parameters():
                parameter.mul_(_NOISE)
            layer.weight[: len(kernel), : kernel.shape[1], 1:3, 1:3] += kernel * scale
