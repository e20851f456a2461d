"""Codes that are never refreshed: the newest compressor reads what older ones wrote."""

from vcodes.continual.methods.cram import Cram
from vcodes.jobs.replay import Replay


class Stale(Cram):
    def migrate(self, version: str) -> None:
        pass

    def replay(self) -> Replay:
        store, seed = self.buffer.store, self.experiment.seed
        return Replay(store, None, self.ranks.device, seed, decoder=self.compressor)
