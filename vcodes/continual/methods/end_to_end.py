"""End-to-End (Castro et al., 2018): distil each old task's head, then fine-tune in balance."""

import torch
from torch import Tensor

from vcodes.continual.distilling import Distilling
from vcodes.continual.exemplars import softened_distillation
from vcodes.continual.samples import Samples
from vcodes.continual.task import Task
from vcodes.continual.training import train_epochs

_TUNING_EPOCHS, _TUNING_RATE = 4 / 9, 0.1  # as shares of the task's


class EndToEnd(Distilling):
    def with_distillation(
        self, loss: Tensor, logits: Tensor, taught: Tensor, weights: Tensor
    ) -> Tensor:
        heads = [self.first_task == task for task in self.first_task[self.old].unique()]
        each = [softened_distillation(logits[:, head], taught[:, head]) for head in heads]
        return loss + (torch.stack(each).sum(0) * weights).mean()

    def end(self, task: Task) -> None:
        super().end(task)  # the newest head is now distilled too, and the buffer is balanced
        if task.number:
            epochs = range(round(_TUNING_EPOCHS * self.epochs_on(task.number)))
            optimiser = self.optimiser(task.number)
            optimiser.defaults["lr"] *= _TUNING_RATE
            exemplars = [Samples(self.buffer.table, self.recall)]
            list(train_epochs(self, task.number, exemplars, optimiser, epochs))
            self.appoint_teacher(task)
