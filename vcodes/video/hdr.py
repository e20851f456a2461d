"""Showing high dynamic range on an ordinary screen, with FFmpeg's `tonemap` filter.

That filter takes linear light. The ffmpeg command gets it from `zscale`, which PyAV's wheels lack,
so the transfer curves and the change of primaries are computed here. The scaler's own tone mapping
is no substitute: it takes seconds to set up for each file.
"""

from functools import cache

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc

from vcodes.video.filters import FilterChain

HDR_TRANSFERS = {ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67}
WHITE_NITS = 100
PEAK_NITS = 1000
DISPLAY_GAMMA = 2.4  # BT.1886
BT2020_TO_BT709 = np.array(  # BT.2407
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


class ToneMapper:
    """uint16 RGB with the transfer curve and primaries of `frame`, to uint8 BT.709."""

    def __init__(self, frame: av.VideoFrame, size: int) -> None:
        self._light = _light_table(frame.color_trc)
        self._wide = frame.color_primaries != ColorPrimaries.BT709
        self._tonemap = FilterChain(
            av.VideoFrame(size, size, "gbrpf32le"),
            [f"tonemap=hable:desat=0:peak={PEAK_NITS / WHITE_NITS}"],
        )

    def __call__(self, signal: np.ndarray) -> np.ndarray:
        light = self._light[signal]
        if self._wide:
            light = light @ BT2020_TO_BT709.T
        mapped = self._tonemap(av.VideoFrame.from_ndarray(light, "gbrpf32le"))
        return np.rint(255 * mapped.clip(0, 1) ** (1 / DISPLAY_GAMMA)).astype(np.uint8)


@cache
def _light_table(transfer: int) -> np.ndarray:
    """Each 16-bit signal's light, with white at 1. The constants are BT.2100's."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == ColorTrc.SMPTE2084:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = PEAK_NITS * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    return (nits / WHITE_NITS).astype(np.float32)
