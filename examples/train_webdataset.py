"""Train on the tars with stock webdataset. Nothing here needs vcodes.

python examples/train_webdataset.py shards
"""

import json
import sys
from pathlib import Path

import torch
import webdataset as wds
from torch import nn


def labelled_clips(folder, shuffle):
    tars = sorted(str(path) for path in Path(folder).glob("*.tar"))
    clips = wds.WebDataset(tars, shardshuffle=len(tars) if shuffle else False)
    if shuffle:
        clips = clips.shuffle(1000)
    return clips.decode().to_tuple("codes.npy", "cls").select(lambda clip: clip[1] >= 0)


def tokens(codes, vocabulary):
    """Codes (B, t, h, w, m) as a bag of tokens, with a vocabulary for each of the m stages."""
    codes = torch.from_numpy(codes.astype("int64"))
    return (codes + vocabulary * torch.arange(codes.shape[-1])).flatten(1)


if __name__ == "__main__":
    shards = Path(sys.argv[1])
    manifest = json.loads((shards / "shards.json").read_text())["body"]
    vocabulary, stages = manifest["version"]["vocabulary"], manifest["version"]["code_shape"][-1]
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.EmbeddingBag(vocabulary * stages, 64),
        nn.LayerNorm(64),
        nn.Linear(64, len(manifest["classes"])),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(3):
        losses = []
        for codes, labels in labelled_clips(shards / "train", shuffle=True).batched(32):
            loss = nn.functional.cross_entropy(
                model(tokens(codes, vocabulary)), torch.tensor(labels)
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses += [loss.item()] * len(labels)
        print(f"epoch {epoch + 1}: loss {sum(losses) / len(losses):.3f} on {len(losses)} clips")
