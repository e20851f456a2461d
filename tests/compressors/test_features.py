"""Feature codes, against `transformers` and faiss."""

import shutil

import faiss
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants, try_to_load_from_cache

import vcodes
from vcodes.compressors import new_compressor
from vcodes.compressors.product import ProductCodebooks
from vcodes.recipe import ClipSettings

CLIPS = {"size": 32, "frames": 16}


def own_recipe(folder, text):
    (folder / "own.toml").write_text(f'architecture = "features"\n{text}')
    return folder / "own.toml"


def assert_as_transformers(model, name, size):
    """Cut where the recipe says, and also whole."""
    reference = transformers.AutoModel.from_pretrained(name).eval()
    images, depth = torch.randn(2, 3, size, size), model.config.frozen_blocks
    with torch.no_grad():
        expected, cut = reference(images).last_hidden_state, model.backbone(images, depth)
        whole = model.backbone(images, len(model.backbone.blocks))
        finished = model.backbone.tail(depth)(cut)
    assert cut.shape[2:] == model.code_shape(ClipSettings(size=size))[1:3]
    if expected.ndim == 3:  # tokens, and the tail goes on without the class token
        expected = expected[:, 1:].mT.reshape(whole.shape)
        tokens = reference.layernorm(reference.encoder.layer[depth](cut.flatten(2).mT))
        torch.testing.assert_close(finished.flatten(2).mT, tokens, atol=1e-3, rtol=1e-3)
    else:
        torch.testing.assert_close(finished, expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(whole, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("recipe", "name", "code"),
    [
        ("resnet18", "microsoft/resnet-18", (2, 7, 7, 32)),
        ("dinov2-small", "facebook/dinov2-small", (2, 16, 16, 24)),
    ],
)
def test_pretrained_backbones(recipe, name, code, monkeypatch):
    if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"needs `hf download {name}`")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    model = new_compressor(recipe, ClipSettings())
    assert model.code_shape(ClipSettings()) == code
    assert_as_transformers(model, name, 100)


def test_a_bottleneck_resnet_from_a_folder(tmp_path):
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 16, 32, 64], depths=[2, 1, 3, 1]
    )
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    recipe = own_recipe(tmp_path, f"pretrained = '{tmp_path}'\nfrozen_blocks = 4")
    assert_as_transformers(new_compressor(recipe, ClipSettings()), tmp_path, 45)


def test_product_quantisation_agrees_with_faiss():
    torch.manual_seed(0)
    vectors = (torch.randn(12_000, 6) @ torch.randn(6, 16)).relu()
    ours, theirs = ProductCodebooks(4, 256, 4), faiss.ProductQuantizer(16, 4, 8)
    ours.fit(vectors[:10_000])
    theirs.train(vectors[:10_000].numpy())
    unseen = vectors[10_000:].numpy()
    codes = ours.search(torch.from_numpy(unseen))
    their_error = np.square(theirs.decode(theirs.compute_codes(unseen)) - unseen).mean()
    assert np.square(ours.look_up(codes).numpy() - unseen).mean() < 1.15 * their_error
    faiss.copy_array_to_vector(ours.entries.numpy().ravel(), theirs.centroids)
    np.testing.assert_array_equal(theirs.decode(codes.byte().numpy()), ours.look_up(codes))
    np.testing.assert_allclose(
        theirs.decode(theirs.compute_codes(unseen)), ours.look_up(codes), atol=0.02
    )


@pytest.fixture
def features(drawn, small_backbone, tmp_path):
    """A store of feature codes, whose backbone's folder has since been deleted."""
    folder = shutil.copytree(small_backbone.parent, tmp_path / "backbone")
    recipe = own_recipe(tmp_path, f"pretrained = '{folder}'\nfrozen_blocks = 2\ncodebooks = 8")
    videos = shutil.copytree(drawn, tmp_path / "videos")
    vcodes.encode("folder", videos, tmp_path / "codes.zarr", compressor=recipe, workers=1, **CLIPS)
    shutil.rmtree(folder)
    return vcodes.open(tmp_path / "codes.zarr")


def test_feature_codes_go_through_store_shards_and_loader(features, drawn, tmp_path):
    vcodes.shard(features, tmp_path / "shards")
    loader = vcodes.load(tmp_path / "shards/test", 24, columns=["video", "start"])
    (batch,) = loader
    clips = vcodes.read_clips(drawn / batch["video"][0], **CLIPS)
    (pixels,) = [clip.pixels[None] for clip in clips if clip.start == batch["start"][0]]
    model = loader.compressor
    exact = model.features(model.normalised(pixels[:, [4, 12]]))
    assert exact.shape == (1, 32, 2, 4, 4)
    assert (loader.embed(batch["codes"][:1]) - exact).norm() < 0.2 * exact.norm()
    with pytest.raises(vcodes.InputError, match="cannot be turned back into pixels"):
        loader.decode(batch["codes"])


def test_feature_codes_are_refreshed_from_their_videos_only(features, small_backbone, tmp_path):
    data = {"dataset": "folder", "root": tmp_path / "videos", "workers": 1}
    vcodes.train("v2", features, compressor=small_backbone, epochs=0, **data)
    with pytest.raises(vcodes.InputError, match="--via source"):
        vcodes.refresh("v1", "v2", features)
    assert features.state.refresh is None
    video = next(data["root"].glob("test/*/*"))
    moved = video.rename(tmp_path / "away.mp4")
    with pytest.raises(vcodes.InputError, match=f"{video.name} is gone"):
        vcodes.refresh("v1", "v2", features, via="source", **data)
    assert set(vcodes.open(features.url).table()["version"]) == {"v1"}
    moved.rename(video)
    assert vcodes.refresh("v1", "v2", features, via="source", **data).finished
    assert set(features.table()["version"]) == {"v2"}


def test_pictures_are_not_given_up_for_features_unless_forced(encoded, small_backbone):
    vcodes.train("v2", encoded, compressor=small_backbone, epochs=0)
    with pytest.raises(vcodes.InputError, match="v2 has no decoder"):
        vcodes.refresh("v1", "v2", encoded)
    assert vcodes.refresh("v1", "v2", encoded, force=True).clips == 54


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no weights yet"),
        ("frozen_blocks = 9", "the backbone has 8"),
        ("codebooks = 7", "must divide"),
        ("pretrained = '.'", "cannot load the backbone"),
    ],
)
def test_wrong_recipes(text, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(vcodes.InputError, match=message):
        new_compressor(own_recipe(tmp_path, text), ClipSettings(**CLIPS)).fit([])
