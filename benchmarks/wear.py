"""What 34 refreshes cost the first task's clips.

    python benchmarks/wear.py --root DIR [--tasks 35] [--plot docs/wear.png]

The training videos of DIR, ordered by class, arrive as tasks. After each, `train --from`,
`refresh` and `encode` run with their default settings at 112 px.
"""

import argparse
import tempfile
from pathlib import Path

import footage
import numpy as np
import torch

import vcodes
from vcodes.recipe import ClipSettings

SETTINGS = ClipSettings(size=112)


def link(paths, root, folder):
    for path in paths:
        target = folder / path.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(path.resolve())
    return {"dataset": "folder", "root": folder, "progress": False}


def mean_psnr(model, clips, codes=None):
    codes = footage.encoded(model, clips) if codes is None else codes
    return footage.scores(footage.decoded(model, codes), clips).mean()


def plot(curves, joint, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    styles = {"encoded afresh": "-", "refreshed": "-", "stale": ":", "frozen v1": "--"}
    for name, style in styles.items():
        left.plot(curves["refreshes"], curves[name], style, label=name)
    right.plot(curves["refreshes"], curves["unseen"], label="the latest version")
    right.axhline(curves["unseen"][0], color="C3", linestyle="--", label="frozen v1")
    right.axhline(joint, color="black", linestyle=":", label="all tasks at once")
    for axes, title in ((left, "The first task's clips"), (right, "Unseen clips")):
        axes.set(title=title, xlabel="refreshes", ylabel="PSNR (dB)")
        axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--tasks", type=int, default=35)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)  # as `train` has beside its decoders
    root, videos = options.root, sorted(options.root.glob("train/*/*.mp4"))
    tasks = [list(task) for task in np.array_split(videos, options.tasks)]
    first = footage.read(tasks[0], SETTINGS)
    unseen = footage.read(sorted(root.glob("test/*/*.mp4")), SETTINGS)
    rows, seconds = [], 0.0
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        url = work / "codes.zarr"
        for number, task in enumerate(tasks):
            data = link(task, root, work / str(number))
            if number:
                old, new = f"v{number}", f"v{number + 1}"
                seconds += vcodes.train(new, url, parent=old, **data).seconds
                vcodes.refresh(old, new, url, progress=False)
            vcodes.encode(store=url, size=SETTINGS.size, **data)
            if number % 4 and number < len(tasks) - 1:
                continue
            store = vcodes.open(url)
            model, codes = store.compressor(), footage.stored_codes(store, tasks[0], root)
            if not number:
                original, frozen = codes, mean_psnr(model, first, codes)
            row = {
                "refreshes": number,
                "encoded afresh": mean_psnr(model, first),
                "refreshed": mean_psnr(model, first, codes),
                "stale": mean_psnr(model, first, original),
                "frozen v1": frozen,
                "unseen": mean_psnr(model, unseen),
            }
            rows.append(row)
            print(", ".join(f"{name} {value:.4g}" for name, value in row.items()), flush=True)
        data = link(videos, root, work / "all")
        vcodes.train("v1", work / "joint.zarr", size=SETTINGS.size, seconds=seconds, **data)
        joint = mean_psnr(vcodes.open(work / "joint.zarr").compressor(), unseen)
    print(f"Wear: {row['encoded afresh'] - row['refreshed']:.2f} dB.")
    print(f"All tasks at once for {seconds:.0f} s: {joint:.2f} dB on unseen clips,", end=" ")
    print(f"{joint - row['unseen']:.2f} dB above the last version.")
    if options.plot:
        plot({name: [row[name] for row in rows] for name in row}, joint, options.plot)


if __name__ == "__main__":
    main()
