"""Running frames through FFmpeg's filters."""

from collections.abc import Sequence

import av.filter
import numpy as np


class FilterChain:
    """Filters written as on ffmpeg's command line, for frames that are like `frame`."""

    def __init__(self, frame: av.VideoFrame, filters: Sequence[str]) -> None:
        source = (
            f"buffer=video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}"
            f":time_base=1/1:colorspace={frame.colorspace}:range={frame.color_range}"
        )
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        nodes = [graph.add(*text.split("=", 1)) for text in (source, *filters, "buffersink")]
        graph.link_nodes(*nodes).configure()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        self._graph.vpush(frame)
        return self._graph.vpull().to_ndarray()
