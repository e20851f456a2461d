"""What every compressor must do, shipped or plugged in."""

import copy
from functools import cache
from math import prod

import numpy as np
import pytest
import torch

import vcodes
from vcodes.compressors import load_compressor, new_compressor, save_compressor
from vcodes.compressors.quality import psnr
from vcodes.recipe import ClipSettings, shipped_recipes

RECIPES = [
    *(n for n in shipped_recipes("compressors") if not n.startswith(("resnet", "dinov2"))),
    "toy",
]  # those without a decoder have test_features.py
CLIPS = ClipSettings(size=32, frames=17)

pytestmark = pytest.mark.usefixtures("plug_in")


@pytest.fixture(scope="module")
def pixels(drawn):
    videos = sorted(drawn.glob("train/*/*.mp4"))
    return torch.stack([next(vcodes.read_clips(path, **dict(CLIPS))).pixels for path in videos])


@pytest.fixture(scope="module")
def fitted(pixels):
    @cache
    def fit(recipe):
        torch.manual_seed(0)
        model = new_compressor(recipe, CLIPS)
        model.fit([pixels])
        return model

    return lambda recipe: copy.deepcopy(fit(recipe))


@pytest.mark.parametrize("recipe", RECIPES)
def test_shapes_and_types(fitted, pixels, recipe):
    model = fitted(recipe)
    codes = model.encode(pixels[:3])
    assert codes.shape == (3, *model.code_shape(CLIPS))
    assert codes.dtype == (torch.uint8 if model.vocabulary <= 256 else torch.int32)
    assert 0 <= int(codes.min()) < int(codes.max()) < model.vocabulary
    decoded, embedded = model.decode(codes), model.embed(codes)
    assert (decoded.shape, decoded.dtype) == (pixels[:3].shape, torch.uint8)
    assert (embedded.shape[2:], embedded.dtype) == (codes.shape[1:4], torch.float32)
    assert torch.equal(model.decode(codes.numpy().astype(model.code_dtype)), decoded)


@pytest.mark.parametrize("recipe", RECIPES)
def test_mixed_precision_changes_no_code_or_picture(fitted, pixels, recipe):
    model = fitted(recipe)
    codes = model.encode(pixels[:2])
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model.encode(pixels[:2]), model.decode(codes), model.embed(codes)
    assert torch.equal(mixed[0], codes)
    assert torch.equal(mixed[1], model.decode(codes))
    torch.testing.assert_close(mixed[2].float(), model.embed(codes), atol=0.2, rtol=0.05)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_clip_does_not_depend_on_its_batch(fitted, pixels, recipe):
    model = fitted(recipe)
    codes = model.encode(pixels[:3])
    assert (codes[2] == model.encode(pixels[2:3])[0]).float().mean() > 0.95
    assert psnr(model.decode(codes)[2:], model.decode(codes[2:]), [17]) > 55
    torch.testing.assert_close(model.embed(codes)[2:], model.embed(codes[2:]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("recipe", RECIPES)
def test_stored_weights_give_the_same_codes_and_pixels(fitted, pixels, recipe):
    model = fitted(recipe)
    again = load_compressor(*save_compressor(model), CLIPS)
    codes = model.encode(pixels[:2])
    assert torch.equal(again.encode(pixels[:2]), codes)
    assert torch.equal(again.decode(codes), model.decode(codes))


@pytest.mark.parametrize("recipe", RECIPES)
def test_any_code_in_the_vocabulary_decodes(fitted, recipe):
    model = fitted(recipe)
    codes = np.random.default_rng(0).integers(model.vocabulary, size=(2, *model.code_shape(CLIPS)))
    assert model.decode(codes).shape == (2, *CLIPS.shape)
    assert model.embed(codes).isfinite().all()


@pytest.mark.parametrize("recipe", RECIPES)
def test_gradient_steps_improve_it(fitted, pixels, recipe):
    model, clips = fitted(recipe), pixels[::4]

    def quality():
        return psnr(model.decode(model.encode(clips)), clips, [17] * len(clips)).mean()

    before = quality()
    optimiser = model.optimiser(model.learning_rate / 4)
    torch.manual_seed(0)
    for _ in range(12):
        optimiser.zero_grad()
        model.loss(clips).backward()
        optimiser.step()
        model.after_step()
    assert quality() > before


@pytest.mark.parametrize("source", ["default", "grid", "toy"])
@pytest.mark.parametrize("target", ["default", "tiny", "vqvae-475", "toy"])
def test_transcoding_is_as_good_as_going_through_pixels(fitted, pixels, source, target):
    old, new = fitted(source), fitted(target)
    codes = old.encode(pixels)
    short, plain = new.transcoder(old)(codes), new.encode(old.decode(codes))
    assert (short.shape, short.dtype) == (plain.shape, plain.dtype)
    short_db, plain_db = (psnr(new.decode(c), pixels, [17] * 12).mean() for c in (short, plain))
    assert short_db > plain_db - 0.1


@pytest.mark.parametrize("recipe", RECIPES)
def test_wrong_arguments_are_named(fitted, pixels, recipe):
    model = fitted(recipe)
    with pytest.raises(vcodes.InputError, match=r"uint8 of shape \(B, T, H, W, 3\)"):
        model.encode(pixels / 255)
    with pytest.raises(vcodes.InputError, match="codes must be integers"):
        model.decode(model.encode(pixels[:1])[0])


@pytest.mark.parametrize("recipe", RECIPES[:-1])
@pytest.mark.parametrize(("size", "frames"), [(8, 1), (20, 33)])
def test_clips_that_fill_no_whole_cell(recipe, size, frames):
    clips = ClipSettings(size=size, frames=frames)
    pixels = torch.full((2, *clips.shape), 90, dtype=torch.uint8)
    model = new_compressor(recipe, clips)
    if frames == 1:
        model.fit([pixels])  # and a sample with nothing in it
    codes = model.encode(pixels)
    assert codes.shape[1:] == model.code_shape(clips)
    assert model.decode(codes).shape == pixels.shape
    assert model.embed(codes).isfinite().all()


@pytest.mark.parametrize(
    ("recipe", "size"),
    {
        "default": 18_816,
        "grid": 18_816,
        "tiny": 1_472,
        "vqvae-50": 100_352,
        "vqvae-256": 18_816,
        "vqvae-475": 9_408,
    }.items(),
)
def test_bytes_of_a_default_clip(recipe, size):
    model = new_compressor(recipe, ClipSettings())
    assert prod(model.code_shape(ClipSettings())) * model.code_dtype.itemsize == size
