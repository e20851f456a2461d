"""Whole clips, replayed from H.264: what anyone short of bytes would try first."""

import numpy as np
from pydantic import Field

from vcodes.continual.pixel_method import PixelMethod
from vcodes.recipe import Settings
from vcodes.video.packing import read_h264, write_h264


class H264(PixelMethod):
    class Options(Settings):
        crf: float = Field(default=30, ge=0, le=51)  # higher keeps more clips, in less detail

    def pack(self, frames: np.ndarray) -> bytes:
        return write_h264(frames, self.options.crf)

    def unpack(self, data: bytes) -> np.ndarray:
        return read_h264(data)
