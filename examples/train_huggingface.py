"""Stream the tars with Hugging Face datasets. Nothing here needs vcodes.

python examples/train_huggingface.py shards
"""

import json
import sys
from pathlib import Path

import datasets
import torch


def open_split(shards, split):
    manifest = json.loads((shards / "shards.json").read_text())["body"]
    version = manifest["version"]
    # Left to guess, datasets would make each code nested lists of int64, or refuse it.
    features = datasets.Features(
        {
            "codes.npy": datasets.Array4D(tuple(version["code_shape"]), version["dtype"]),
            "cls": datasets.Value("int64"),
            "json": {"clip_id": datasets.Value("int64"), "example": datasets.Value("string")},
        }
    )
    # The pattern keeps the index files out.
    files = {split: str(shards / split / "*.tar")}
    clips = datasets.load_dataset("webdataset", data_files=files, features=features, streaming=True)
    return clips[split], version["vocabulary"], len(manifest["classes"])


if __name__ == "__main__":
    clips, vocabulary, classes = open_split(Path(sys.argv[1]), "train")
    clips = clips.filter(lambda label: label >= 0, input_columns="cls").with_format("torch")
    torch.manual_seed(0)
    model = torch.nn.EmbeddingBag(vocabulary, classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.3)
    for epoch in range(3):
        total, count = 0.0, 0
        for batch in clips.shuffle(seed=epoch).iter(batch_size=32):
            logits = model(batch["codes.npy"][..., 0].flatten(1).long())
            loss = torch.nn.functional.cross_entropy(logits, batch["cls"], reduction="sum")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total, count = total + loss.item(), count + len(logits)
        print(f"epoch {epoch + 1}: loss {total / count:.3f} on {count} clips")
