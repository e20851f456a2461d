"""Real clips and their scores, for the benchmarks of compressors."""

import numpy as np
import torch

from vcodes.compressors.quality import psnr, ssim
from vcodes.jobs.runtime import worker_count
from vcodes.video import DecoderPool, Done, Source


def read(paths, settings):
    """Every clip of the videos, in order."""
    with DecoderPool(settings, worker_count(None)) as pool:
        events = list(pool.run(Source(str(path)) for path in paths))
    failed = [event.error for _, event in events if isinstance(event, Done) and event.error]
    if failed:
        raise failed[0]
    return [clip for _, clip in sorted(events, key=lambda e: e[0]) if not isinstance(clip, Done)]


def scores(decodings, clips, measure=psnr):
    """The measure of each decoding `(T, H, W, 3)` against its clip, over real frames."""
    pairs = zip(decodings, clips, strict=True)
    return np.array(
        [
            measure([torch.asarray(d, copy=True)], [torch.from_numpy(c.pixels)], [c.frames])
            for d, c in pairs
        ]
    ).ravel()


def psnr_and_ssim(decodings, clips):
    pairs = zip(decodings, clips, strict=True)
    return np.array([[scores([d], [c], measure)[0] for measure in (psnr, ssim)] for d, c in pairs])


def encoded(model, clips):
    return torch.cat([model.encode(clip.pixels[None]) for clip in clips])


def decoded(model, codes):
    return (model.decode(code[None])[0] for code in codes)


def stored_codes(store, paths, root):
    """The store's codes for these videos, in the order of `read`."""
    table = store.table().sort_values("start").set_index("video")
    return store.codes(table.loc[[str(path.relative_to(root)) for path in paths], "clip_id"])
