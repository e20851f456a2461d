"""No buffer: compressor and classifier go on with the new task alone."""

from vcodes.continual.methods.cram import Cram
from vcodes.store.freeing import gc


class Finetune(Cram):
    def trim(self) -> None:
        self.buffer.store.evict(self.buffer.table["clip_id"])
        gc(self.buffer.store)
