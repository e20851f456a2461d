"""Files to clips of pixels. `docs/video.md` describes the behaviour."""

from vcodes.video.clips import Clip, Crop, Source, Span
from vcodes.video.cutting import cut, probe, read_clips
from vcodes.video.files import fingerprint
from vcodes.video.pool import DecoderPool
from vcodes.video.worker import Done
from vcodes.video.writing import mp4_bytes, write_video

__all__ = [
    "Clip",
    "Crop",
    "DecoderPool",
    "Done",
    "Source",
    "Span",
    "cut",
    "fingerprint",
    "mp4_bytes",
    "probe",
    "read_clips",
    "write_video",
]
