"""Every decoder is kept, and each code goes through its own whenever it is read."""

from functools import cache

from torch import Tensor, nn

from vcodes.continual.method import Context
from vcodes.continual.methods.cram import Cram
from vcodes.jobs.recoding import transcoder


class DriftFree(Cram):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._decoder = cache(lambda name: self.buffer.store.compressor(name).to(self.ranks.device))

    def migrate(self, version: str) -> None:
        pass

    def as_current(self, version: str, codes: Tensor) -> Tensor:
        if version == self.buffer.store.versions[-1]:
            return codes.to(self.ranks.device)
        old = self._decoder(version)
        return transcoder(old, self.compressor, self.experiment.refresh_via)(codes)

    def models(self) -> list[nn.Module]:
        older = set(self.buffer.table["version"]) - {self.buffer.store.versions[-1]}
        return [*super().models(), *map(self._decoder, sorted(older))]
