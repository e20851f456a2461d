"""Miniatures of ImageNet and CORe50. A picture's brightness says which it is."""

from PIL import Image

SYNSETS = ["n01440764", "n01443537", "n01484850"]


def paint(path, level):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (40, 32), (level,) * 3).save(path, "PNG" if path.suffix == ".png" else "JPEG")


def imagenet(root, sorted_val=False):
    """As Kaggle ships it, or with val sorted into folders."""
    images, rows = (
        root if sorted_val else root / "ILSVRC/Data/CLS-LOC",
        ["ImageId,PredictionString"],
    )
    for label, synset in enumerate(SYNSETS):
        for number in range(2):
            paint(images / f"train/{synset}/{synset}_{number}.JPEG", 60 * label)
        name = f"ILSVRC2012_val_{3 - label:08}"
        paint(images / "val" / (synset if sorted_val else "") / f"{name}.JPEG", 60 * label)
        rows.append(f"{name},{synset} 1 2 30 20 {synset} 3 4 10 10 ")
    paint(images / "test/ILSVRC2012_test_00000001.JPEG", 0)
    if not sorted_val:
        (root / "LOC_val_solution.csv").write_text("\n".join(rows))
    return root


def core50(root):
    for session, thing in [(1, 5), (1, 6), (11, 6), (3, 1), (10, 10)]:
        for frame in range(21):
            name = f"core50_128x128/s{session}/o{thing}/C_{session:02}_{thing:02}_{frame:03}.png"
            paint(root / name, 10 * frame)
    return root


LAYOUTS = {"imagenet": imagenet, "core50": core50}
