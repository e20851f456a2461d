"""What the jobs return. Each prints as its closing summary."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from vcodes.wording import counted, in_units, some


@dataclass
class EncodeResult:
    """In a dry run, `clips` and `code_bytes` are estimates of what a real one would add."""

    store: str
    dry_run: bool = False
    version: str | None = None
    clips: int = 0
    videos: int = 0
    code_bytes: int = 0
    examples_done_before: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, for each unreadable file
    missing: dict[str, str] = field(default_factory=dict)  # the same, for each absent one
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    bound_by: str | None = None

    def __str__(self) -> str:
        what = f"{counted(self.clips, 'clip')} ({in_units(self.code_bytes)})"
        what += f" from {counted(self.videos, 'video')}"
        if self.dry_run:
            lines = [f"Would add about {what} to {self.store}."]
        elif self.clips:
            lines = [f"Added {what} to {self.store} as {self.version}, in {self.seconds:.1f} s."]
        else:
            lines = [f"Nothing to add to {self.store}."]
        if self.examples_done_before:
            lines.append(f"{counted(self.examples_done_before, 'example')} had been done before.")
        if self.clips and self.bound_by:
            spent = ", ".join(f"{name} {value:.1f} s" for name, value in self.stage_seconds.items())
            lines.append(f"Bound by {self.bound_by} (busy time: {spent}).")
        lines += by_reason("Would skip" if self.dry_run else "Skipped", self.skipped)
        return "\n".join([*lines, *by_reason("Missing", self.missing), *self.notes])


@dataclass(frozen=True)
class Quality:
    split: str
    clips: int
    psnr: float
    ssim: float
    codebook_use: float  # the share of the vocabulary that these clips' codes use

    def __str__(self) -> str:
        return (
            f"{self.psnr:.2f} dB PSNR, {self.ssim:.3f} SSIM and {self.codebook_use:.0%} codebook "
            f"use on {counted(self.clips, f'{self.split} clip')}"
        )


@dataclass
class TrainResult:
    store: str
    version: str
    trained: bool = True  # False if the store already had this version
    video_clips: int = 0
    stored_clips: int = 0
    seconds: float = 0.0
    quality: Quality | None = None
    quality_before: Quality | None = None
    augmenter_error: float | None = None  # as a share of the error of moving the grid
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.trained:
            return f"{self.store} already has {self.version}, trained this way. Nothing to do."
        lines = [
            f"Trained {self.version} on {counted(self.video_clips, 'clip')} from videos and "
            f"{self.stored_clips:,} from the store, in {self.seconds:.1f} s."
        ]
        if self.quality and self.quality_before:
            lines.append(f"{self.quality}; it began at {self.quality_before.psnr:.2f} dB.")
        if self.augmenter_error is not None:
            lines.append(
                f"The augmenter errs {self.augmenter_error:.0%} as much as moving the grid."
            )
        return "\n".join([*lines, *by_reason("Skipped", self.skipped), *self.notes])


@dataclass
class RefreshResult:
    """`psnr` compares a sample's new decodings with its old ones, or with its videos."""

    store: str
    source: str
    target: str
    dry_run: bool = False
    clips: int = 0
    code_bytes: int = 0
    psnr: float | None = None
    from_videos: int = 0
    finished: bool = False
    undo_commit: int | None = None
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        what = f"{counted(self.clips, 'clip')} ({in_units(self.code_bytes)})"
        what += f" from {self.source} to {self.target}"
        if self.dry_run:
            lines = [f"Would refresh {what}."]
        elif self.clips:
            lines = [f"Refreshed {what} in {self.seconds:.1f} s."]
        else:
            lines = [f"No {self.source} codes were waiting in {self.store}."]
        if self.psnr is not None:
            lines.append(f"On a sample, the new decodings are at {self.psnr:.1f} dB PSNR.")
        if self.undo_commit:
            lines.append(f"`vcodes restore {self.undo_commit}` undoes this, until `vcodes gc`.")
        return "\n".join([*lines, *self.notes])


def by_reason(verb: str, reasons: Mapping[str, str]) -> Iterator[str]:
    for reason, count in Counter(reasons.values()).most_common():
        names = [name for name, own in reasons.items() if own == reason]
        yield f"{verb} {count:,} ({reason}): {some(names)}"
