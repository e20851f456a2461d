"""Product quantisation: a codebook for each slice of a vector."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vcodes.compressors.base import full_precision
from vcodes.compressors.search import kmeans, nearest, spread_out


class ProductCodebooks(nn.Module):
    entries: Tensor

    def __init__(self, books: int, entries: int, width: int) -> None:
        super().__init__()
        self.register_buffer("entries", torch.randn(books, entries, width))

    def fit(self, vectors: Tensor) -> None:
        parts = vectors.flatten(0, -2).chunk(len(self.entries), 1)
        for part, book in zip(parts, self.entries, strict=True):
            start = spread_out(part := part.contiguous(), len(book))
            book.copy_(kmeans(part, torch.ones(len(part)), len(book), rounds=10, start=start))

    def search(self, vectors: Tensor) -> Tensor:
        """`(..., C)` to `(..., books)`."""
        parts = vectors.detach().float().flatten(0, -2).chunk(len(self.entries), 1)
        with full_precision(vectors):
            found = [nearest(part, book) for part, book in zip(parts, self.entries, strict=True)]
        return torch.stack(found, 1).view(*vectors.shape[:-1], -1)

    def look_up(self, codes: Tensor) -> Tensor:
        books, size, _ = self.entries.shape
        rows = codes + size * torch.arange(books, device=codes.device)
        return F.embedding(rows, self.entries.flatten(0, 1)).flatten(-2)
