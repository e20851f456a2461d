"""Write a small store and its shards in today's format, with what they must always give.

python -m tests.formats.make tests/formats/format-N.zip

Run it once when a format is released. An archive that exists is never made again.
"""

import io
import sys
import zipfile
from unittest.mock import patch

import fsspec
import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

import vcodes
from vcodes.compressors.registry import BUILT_IN
from vcodes.recipe import ClipSettings

SETTINGS = ClipSettings(size=16, frames=8, fps=10)
CONFIGS = {
    "tubes": {"cell_frames": 4, "components": 12, "bands": 6, "stages": 3, "patterns": 8},
    "vqvae": {"halvings": 2, "blocks": 1, "codebooks": 2, "entries": 300, "entry_width": 4},
}
BACKBONES = {
    "resnet": {"embedding_size": 4, "hidden_sizes": [4, 4, 8, 8], "depths": [1, 1, 1, 1]},
    "dinov2": {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    | {"patch_size": 4, "image_size": 8},
}
TABLE = pd.DataFrame(
    {
        "video": [f"küche/{number // 2}.mp4" for number in range(8)],
        "start": [0, 0.8] * 4,
        "frames": [8, 5] * 4,
        "label": ["cut", "cut", "pour", "pour"] * 2,
        "task": ["P01"] * 4 + ["P02"] * 4,
        "split": ["train"] * 6 + ["test"] * 2,
        "nouns": [["pan", "lid"], []] * 4,
    }
)


def trained(architecture, pixels):
    kind = BUILT_IN[architecture]
    model = kind(kind.Config(**CONFIGS[architecture]), SETTINGS)
    model.fit([pixels])
    optimiser = model.optimiser()
    for _ in range(3):
        optimiser.zero_grad()
        model.loss(pixels).backward()
        optimiser.step()
        model.after_step()
    return model


def add_other_weights(store, pixels):
    """Versions that hold no codes, and what each of their networks makes of `pixels`."""
    outputs = {"pixels": pixels}
    for name, shape in BACKBONES.items():
        kind, network = BUILT_IN["features"], {"model_type": name, **shape}
        model = kind(
            kind.Config(network=network, frozen_blocks=2, codebooks=2, entries=4), SETTINGS
        )
        model.is_trained.fill_(True)
        model.fit([pixels])
        store.add_compressor(name, model)
    model = store.compressor("v1")
    model.add_augmenter(model.embed(model.encode(pixels)).shape[1])
    for parameter in model.augmenter.parameters():
        parameter.data = (parameter.data + 0.1 * torch.randn(parameter.shape)).mul(8).round() / 8
    store.add_compressor("augmented", model)
    return outputs | other_outputs(store, pixels, store.compressor("v1").encode(pixels))


@torch.no_grad()
def other_outputs(store, pixels, codes):
    model, outputs = store.compressor("augmented"), {"augmenter's codes": codes}
    views = vcodes.Views(*(torch.tensor([value] * len(codes)) for value in (True, 0.1, 0.2, 0.7)))
    outputs["augmented"] = model.augment(model.embed(codes), views)
    for name in BACKBONES:
        model = store.compressor(name)
        outputs[name] = model.features(model.normalised(model.sampled(pixels)))
        every_entry = torch.arange(8).view(1, 1, 2, 2, 2) % 4
        outputs[f"{name} entries"] = model.embed(every_entry)
    return outputs


@patch("vcodes.store.index.UNCOVERED_LIMIT", 1)  # so that even this store has an index
def main(path):
    torch.manual_seed(0)
    coarse = torch.rand(8, 3, 2, 3, 3) * 255
    pixels = F.interpolate(coarse, (8, 16, 16), mode="trilinear").byte().movedim(1, -1)
    url, first = "memory://kept/codes.zarr", trained("tubes", pixels)
    store = vcodes.create(url, first, **dict(SETTINGS))
    ids = store.append(first.encode(pixels), TABLE)
    store.evict(ids[1:2])
    expected = {}

    def record():
        table, model = store.table(), store.compressor()
        codes = store.codes(table["clip_id"])
        parts = {"codes": codes, "pixels": model.decode(codes), "features": model.embed(codes)}
        expected.update({f"{name} {store.version}": value for name, value in parts.items()})
        expected[f"commit {store.version}"] = store.commit

    record()
    store.add_compressor("v2", trained("vqvae", pixels), parent="v1")
    vcodes.refresh("v1", "v2", store, force=True)
    record()
    expected |= add_other_weights(store, pixels[:2])
    vcodes.shard(store, "memory://kept/shards")
    np.savez(arrays := io.BytesIO(), **expected)
    memory = fsspec.filesystem("memory")
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("expected.npz", arrays.getvalue())
        archive.writestr("table.json", store.table().to_json(orient="records"))
        for name in memory.find("/kept"):
            archive.writestr(name.removeprefix("/kept/"), memory.cat(name))


if __name__ == "__main__":
    main(sys.argv[1])
