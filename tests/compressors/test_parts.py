import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch.nn import functional as F

import vcodes
from vcodes.compressors import new_compressor
from vcodes.compressors.allocation import choose_patterns
from vcodes.compressors.augmenter import Augmenter
from vcodes.compressors.bands import BandQuantiser
from vcodes.compressors.quality import psnr, ssim
from vcodes.compressors.search import nearest
from vcodes.compressors.vqvae import ProductQuantiser, VQVAEConfig
from vcodes.recipe import ClipSettings

seeds = st.integers(0, 2**16)


def test_psnr_and_ssim_agree_with_scikit_image_and_ignore_padding(drawn):
    clip = next(vcodes.read_clips(next(drawn.glob("*/*/*.mp4")), size=32, frames=6)).pixels
    noisy = (clip + 9 * torch.randn(clip.shape)).clamp(0, 255).to(torch.uint8)
    noisy[4:] = 0
    a, b = clip[:4].numpy(), noisy[:4].numpy()
    assert psnr([clip], [noisy], [4]).item() == pytest.approx(peak_signal_noise_ratio(a, b), 1e-5)
    frames = [structural_similarity(*pair, channel_axis=2) for pair in zip(a, b, strict=True)]
    assert ssim([clip], [noisy], [4]).item() == pytest.approx(np.mean(frames), abs=1e-3)


@given(seeds, st.integers(1, 3000))
def test_nearest_finds_the_closest_entry(seed, count):
    torch.manual_seed(seed)
    vectors, codebook = torch.randn(count, 5), torch.randn(40, 5)
    distances = torch.cdist(vectors.double(), codebook.double())
    found = distances.gather(1, nearest(vectors, codebook)[:, None])[:, 0]
    torch.testing.assert_close(found, distances.amin(1), atol=1e-4, rtol=0)


@given(seeds, st.integers(0, 400), st.floats(0, 1e9))
def test_patterns_never_overrun_the_budget(seed, budget, scale):
    torch.manual_seed(seed)
    levels = torch.randint(4, (16, 6))
    levels[0] = 0
    chosen = choose_patterns(scale * torch.rand(3, 20, 6) ** 4, 0.3**levels, levels.sum(1), budget)
    assert (levels.sum(1)[chosen].sum(1) <= budget).all()


def random_quantiser():
    quantiser = BandQuantiser(bands=5, width=3, stages=3, patterns=256, tube_bytes=7)
    quantiser.levels.random_(4)
    quantiser.gains.uniform_(1, 2)
    return quantiser.requires_grad_(False)


def all_bands(quantiser, codes):
    bands = torch.zeros(len(codes) * 4 * 5, 3).index_copy(0, *quantiser.dequantise(codes))
    return bands.view(-1, 4, 5, 3)


@given(seeds)
def test_codes_are_laid_out_as_documented(seed):
    torch.manual_seed(seed)
    quantiser, codes = random_quantiser(), torch.randint(256, (2, 4 * 7))
    expected = torch.zeros(2, 4, 5, 3)
    for clip, code in enumerate(codes.tolist()):
        place = 4
        for tube, band in np.ndindex(4, 5):
            level = int(quantiser.levels[code[tube], band])
            entries, place = code[place : place + level], place + level
            if level and len(entries) == level:
                vector = quantiser.codebooks[level - 1][range(level), entries].sum(0)
                expected[clip, tube, band] = vector * quantiser.gains[code[tube], band]
    torch.testing.assert_close(all_bands(quantiser, codes), expected)


@given(seeds, st.floats(0, 2))
def test_carrying_codes_over_never_moves_a_band_further_away(seed, drift):
    torch.manual_seed(seed)
    old, new, codes = random_quantiser(), random_quantiser(), torch.randint(256, (3, 4 * 7))
    new.load_state_dict(old.state_dict())
    for codebook in new.codebooks:
        codebook += drift * torch.randn_like(codebook)
    carried, stale = (
        (all_bands(new, c) - all_bands(old, codes)).square().sum(-1)
        for c in (new.requantise(codes, old), codes)
    )
    assert (carried <= stale + 1e-4).all()
    assert drift < 0.5 or carried.sum() < stale.sum() / 2


def test_a_grid_code_keeps_each_cell_in_place(drawn):
    clips = ClipSettings(size=32, frames=16)
    pixels = next(vcodes.read_clips(next(drawn.glob("*/*/*.mp4")), **dict(clips))).pixels[None]
    model = new_compressor("grid", clips)
    model.fit([pixels])
    changed = pixels.clone()
    changed[:, 8:, 16:24, :8] = 255 - changed[:, 8:, 16:24, :8]
    differs = (model.encode(pixels) != model.encode(changed)).any(-1)
    assert differs.nonzero().tolist() == [[0, 1, 2, 0]]


def test_the_vqvae_has_the_papers_size(tmp_path):
    recipe = tmp_path / "paper.toml"
    recipe.write_text('architecture = "vqvae"\nhalvings = 4\ncodebooks = 8\nentry_width = 16')
    assert sum(p.numel() for p in new_compressor(recipe, ClipSettings()).parameters()) == 2_967_155


def test_codebook_entries_follow_running_means_and_dead_ones_restart():
    quantiser = ProductQuantiser(VQVAEConfig(codebooks=1, entries=2, entry_width=1, decay=0.5))
    quantiser.entries.copy_(torch.tensor([[[0.0], [100.0]]]))
    quantiser.use.copy_(torch.tensor([[4.0, 0.0]]))
    latents = torch.tensor([[2.0], [4.0]])
    quantiser.observe(latents, quantiser.search(latents))
    quantiser.update(shared=False)
    assert quantiser.entries[0, 0].item() == pytest.approx((2 * 0 + 0.5 * 6) / (2 + 0.5 * 2))
    assert quantiser.entries[0, 1].item() in (2, 4)


@given(seeds)
def test_views_and_a_new_augmenter_sample_the_grid_as_torch_does(seed):
    torch.manual_seed(seed)
    grid, views = torch.randn(4, 3, 2, 5, 7), vcodes.Views.random(4)
    affine = torch.zeros(4, 2, 3)
    affine[:, 0, 0] = affine[:, 1, 1] = views.side
    affine[:, :, 2] = 2 * torch.stack([views.left, views.top], 1) + views.side[:, None] - 1
    images = torch.where(views.flip.view(4, 1, 1, 1, 1), grid.flip(-1), grid).flatten(1, 2)
    places = F.affine_grid(affine, images.shape, align_corners=False)
    expected = F.grid_sample(images, places, padding_mode="border", align_corners=False)
    for result in (views.of_grid(grid), Augmenter(3)(grid, views)):
        torch.testing.assert_close(result.flatten(1, 2), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('architecture = "tubes"\npatches = 8', "patches: Extra inputs"),
        ('architecture = "tubes"\npatch = 0', "patch: Input should be greater"),
        ('architecture = "os:system"', "not one of tubes, vqvae"),
        ("architecture = tubes", "not valid TOML"),
    ],
)
def test_a_wrong_recipe_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(vcodes.InputError, match=message):
        new_compressor(tmp_path / "mine.toml", ClipSettings())


def test_the_default_fitted_on_real_video_passes_27_db(real_data, tmp_path):
    root = real_data / "ucf10"
    vcodes.train("v1", tmp_path / "s", dataset="folder", root=root, size=112, epochs=0, limit=300)
    model = vcodes.open(tmp_path / "s").compressor()
    scores = [
        psnr(model.decode(model.encode(clip.pixels[None])), [clip.pixels], [clip.frames])
        for path in sorted(root.glob("test/*/*.mp4"))[::7]
        for clip in vcodes.read_clips(path, size=112)
    ]
    assert torch.cat(scores).mean() > 27
