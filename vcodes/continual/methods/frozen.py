"""The first task's compressor for good, so that no code ever goes stale."""

from vcodes.continual.methods.cram import Cram
from vcodes.continual.task import Task


class Frozen(Cram):
    def compressor_learns(self, task: Task) -> bool:
        return not task.number
