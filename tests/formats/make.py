"""Write a small store and its shards in today's format, with what they must always give.

python -m tests.formats.make tests/formats/format-N.zip

Run it once when a format is released. An archive that exists is never made again.
"""

import io
import sys
import zipfile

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
