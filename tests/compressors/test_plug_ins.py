import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import vcodes
from vcodes.compressors import new_compressor
from vcodes.compressors.quality import psnr
from vcodes.recipe import ClipSettings
from vcodes.store.freeing import gc


@pytest.mark.parametrize("frames", [17, 33])
def test_a_users_loop_goes_from_v1_to_v4_without_its_videos(plug_in, drawn, tmp_path, frames):
    clips = ClipSettings(size=32, frames=frames)
    videos = shutil.copytree(drawn / "train", tmp_path / "videos")
    store = vcodes.create(tmp_path / "codes.zarr", new_compressor("toy", clips), **dict(clips))
    originals = []
    for task, folder in enumerate(sorted(videos.iterdir())):
        read = [(p.name, c) for p in folder.iterdir() for c in vcodes.read_clips(p, **dict(clips))]
        pixels = torch.stack([clip.pixels for _, clip in read])
        old, new = store.version, f"v{task + 2}"
        model = store.compressor()
        replayed = [model.decode(store.codes(store.table().clip_id))] if len(store) else []
        optimiser = torch.optim.Adam(model.parameters(), 1e-3)
        for batch in [pixels, *replayed] * 3:
            optimiser.zero_grad()
            model.loss(batch).backward()
            optimiser.step()
        store.add_compressor(new, model, parent=old)
        vcodes.refresh(old, new, store, reclaim=True)
        rows = [{"video": name, "start": clip.start, "task": task} for name, clip in read]
        store.append(model.encode(pixels), pd.DataFrame(rows), version=new)
        originals.append(pixels)
        shutil.rmtree(folder)
        gc(store)

    store = vcodes.open(store.url)
    table, originals = store.table(), torch.cat(originals)
    assert (store.version, set(table.version)) == ("v4", {"v4"})
    assert (table.refreshes == 2 - table.task).all()
    codes = store.codes(table.clip_id)
    assert codes.dtype == np.uint32
    assert codes.max() > 65_536
    assert psnr(store.compressor().decode(codes), originals, table.frames).min() > 20
    vcodes.shard(store, tmp_path / "shards")
    loader = vcodes.load(tmp_path / "shards/train", batch_size=4)
    batch = next(iter(loader))
    assert batch["codes"].dtype == torch.int32
    assert np.array_equal(batch["codes"], store.codes(batch["clip_id"]))
    assert loader.embed(batch["codes"]).shape == (4, 3, *codes.shape[1:4])


@pytest.fixture
def toy_store(plug_in, drawn, tmp_path):
    url = tmp_path / "codes.zarr"
    vcodes.encode("folder", drawn, url, compressor="toy", size=16, frames=17, limit=2)
    return vcodes.open(url)


def test_changed_code_is_noticed(toy_store, monkeypatch):
    kind = type(toy_store.compressor())
    decode = kind._decode
    monkeypatch.setattr(kind, "_decode", lambda self, codes: decode(self, codes) + 0.01)
    toy_store.compressor()
    monkeypatch.setattr(kind, "_decode", lambda self, codes: decode(self, codes) + 1)
    with pytest.raises(vcodes.InputError, match="'toy' decodes the codes of v1 differently"):
        toy_store.compressor()


def test_without_the_plug_in_codes_still_read(toy_store, monkeypatch):
    monkeypatch.undo()
    assert toy_store.codes(toy_store.table().clip_id).shape == (8, 5, 4, 4, 1)
    with pytest.raises(vcodes.InputError, match=r"'toy'.*Install the package"):
        toy_store.compressor()


def test_a_compressor_that_could_not_be_opened_again_is_not_stored(toy_store):
    model = toy_store.compressor()
    changed = type("Changed", (type(model),), {})(model.config, model.clips)
    with pytest.raises(vcodes.InputError, match="entry point of its own"):
        toy_store.add_compressor("v2", changed)
    model.extra = torch.nn.Linear(2, 2)
    with pytest.raises(vcodes.InputError, match="do not fit the architecture"):
        toy_store.add_compressor("v2", model)
    assert toy_store.versions == ["v1"]
