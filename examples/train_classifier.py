"""Train a small classifier on codes, in a plain PyTorch loop.

python examples/train_classifier.py shards
"""

import argparse

import torch
from torch import nn

import vcodes


class Motion(nn.Module):
    """How much each feature changes over a clip. On few videos, looks would be learnt by heart."""

    def forward(self, features):
        if features.shape[2] == 1:
            return features[:, :, 0]
        changes = features - features.mean(2, keepdim=True)
        return (changes.square().mean(2) + 0.01).log()


def classifier(channels, classes):
    """From features (B, C, t, h, w) to logits."""
    layers = [Motion(), nn.BatchNorm2d(channels)]
    for width, kernel, stride in (16, 1, 1), (32, 3, 2), (64, 3, 2), (64, 3, 1):
        convolution = nn.Conv2d(channels, width, kernel, stride, kernel // 2)
        layers, channels = [*layers, convolution, nn.BatchNorm2d(width), nn.ReLU()], width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def classifier_for(loader):
    features = loader.embed(torch.zeros(loader.code_shape, dtype=torch.int32))
    return classifier(len(features), len(loader.classes))


def batch_loss(logits, batch):
    """The mean over clips that have a label and are not padding."""
    labels = torch.where(batch["valid"], batch["label"], -1).to(logits.device)
    losses = nn.functional.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
    return losses / (labels >= 0).sum().clamp(min=1)


def train_and_held_out(shards, batch_size):
    train = vcodes.load(f"{shards}/train", batch_size=batch_size, shuffle=True, seed=0)
    if not train.classes:
        raise SystemExit(f"The clips of {shards} have no labels to learn.")
    # Where a dataset has both, its test split often has no labels.
    others = sorted(set(train.splits) - {"train"}, key=lambda name: (name != "val", name))
    if not others:
        raise SystemExit(f"{shards} has no split but train, so there is nothing to evaluate on.")
    return train, vcodes.load(
        f"{shards}/{others[0]}", batch_size, shuffle=False, version=train.version
    )


def fit(model, loader, epochs, device):
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, epochs * len(loader))
    model.train()
    for epoch in range(epochs):
        total = 0.0
        for batch in loader:  # Each pass is a new epoch, in a new order.
            loss = batch_loss(model(loader.embed(batch["codes"].to(device))), batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.detach()
        if loader.rank == 0:
            print(f"epoch {epoch + 1}: loss {total / len(loader):.3f}")


@torch.no_grad()
def evaluate(model, loader, device):
    evaluator = vcodes.Evaluator(loader)
    model.eval()
    for batch in loader:
        evaluator.update(batch, model(loader.embed(batch["codes"].to(device))))
    return evaluator.compute()


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("shards", help="the folder that `vcodes shard` wrote")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--batch-size", type=int, default=32)
    return parser.parse_args()


if __name__ == "__main__":
    args = arguments(__doc__)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    train, held_out = train_and_held_out(args.shards, args.batch_size)
    model = classifier_for(train).to(device)
    fit(model, train, args.epochs, device)
    print(f"{held_out.split}: {evaluate(model, held_out, device)}")
