"""Codes that are never refreshed: the newest compressor reads what older ones wrote."""

from vcodes.compressors import Compressor
from vcodes.continual.methods.cram import Cram
from vcodes.jobs.replay import Replay


class Stale(Cram):
    def migrate(self, version: str) -> None:
        pass

    def replay(self, decoder: Compressor | None = None) -> Replay:
        return super().replay(self.compressor)
