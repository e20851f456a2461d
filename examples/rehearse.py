"""Continual learning in your own loop, with a code store as the rehearsal buffer.

python examples/rehearse.py monday tuesday wednesday   # each a folder of <class>/*.mp4
"""

import sys

import torch
from train_classifier import classifier

import vcodes

STORE, BUDGET, STEPS, MOST_CLASSES = "buffer.zarr", "2GB", 50, 100
model = None

for day, folder in enumerate(sys.argv[1:], start=1):
    videos = {"dataset": "folder", "root": folder, "store": STORE, "size": 64}
    vcodes.train(f"v{day}", parent=f"v{day - 1}" if day > 1 else None, **videos)
    vcodes.CodeBuffer(STORE, BUDGET).refresh(f"v{day}")  # earlier days' codes move to this version
    vcodes.encode(**videos)

    buffer = vcodes.CodeBuffer(STORE, BUDGET, by="label")
    compressor = buffer.store.compressor()
    for step in range(STEPS):
        batch = buffer.sample(32, seed=day * STEPS + step)
        features = compressor.embed(batch["codes"])
        if model is None:
            model = classifier(features.shape[1], MOST_CLASSES)
            optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
        loss = torch.nn.functional.cross_entropy(model(features), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    buffer.trim()  # back to the budget; the day's videos are no longer needed
    print(f"{folder}: loss {loss:.3f}, keeping {len(buffer)} clips in {buffer.size} bytes")
