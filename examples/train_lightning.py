"""The same classifier under Lightning, which saves the loader's place in its checkpoints.

python examples/train_lightning.py shards
"""

import lightning
import torch
from train_classifier import arguments, batch_loss, classifier_for, train_and_held_out

import vcodes


class Classifier(lightning.LightningModule):
    def __init__(self, train, held_out):
        super().__init__()
        self.model = classifier_for(train)
        self.embed = train.embed
        self.evaluator = vcodes.Evaluator(held_out)

    def forward(self, batch):
        return self.model(self.embed(batch["codes"]))

    def training_step(self, batch):
        return batch_loss(self(batch), batch)

    def on_validation_epoch_start(self):
        self.evaluator.reset()

    def validation_step(self, batch):
        self.evaluator.update(batch, self(batch))

    def on_validation_epoch_end(self):
        result = self.evaluator.compute()
        self.log("accuracy", result.accuracy, sync_dist=True)
        if not self.trainer.sanity_checking:
            self.print(result)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3, weight_decay=0.05)


if __name__ == "__main__":
    args = arguments(__doc__)
    lightning.seed_everything(0)
    train, held_out = train_and_held_out(args.shards, args.batch_size)
    trainer = lightning.Trainer(max_epochs=args.epochs, logger=False, enable_progress_bar=False)
    trainer.fit(Classifier(train, held_out), train, held_out)
