"""The names of splits. Only `train` trains a compressor, so nothing doubtful may become it."""

import re

import pandas as pd

from vcodes.wording import counted, some

SPELLINGS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
HELD_OUT_WORDS = {"dev", "eval", "evaluation", "heldout", "holdout"} | {
    word for word, split in SPELLINGS.items() if split != "train"
}
# What people add to a split's name without meaning another split: test_set, val2017, train_256.
FILLER = re.compile(r"(set|split|data|videos?|clips|\d{3,}p?)$")


def _words(name: str) -> list[str]:
    words = (FILLER.sub("", word) for word in re.split(r"[\W_]+", name.lower()))
    return [word for word in words if word]


def standard_split(name: str) -> str | None:
    """`train`, `val` or `test`, if `name` is a spelling of one of them."""
    words = _words(name)
    return SPELLINGS.get(words[0]) if len(words) == 1 else None


def split_name(name: str) -> str | None:
    """The name under which a split is stored. None if it has none that is safe for a folder."""
    plain = re.sub(r"[\s.]+", "-", name.strip().lower())
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", plain):
        return None
    return standard_split(plain) or plain


def known_split(name: str) -> str | None:
    """The split that a folder's name can only mean, such as `val` or `holdout`."""
    return standard_split(name) or (name.lower() if name.lower() in HELD_OUT_WORDS else None)


def hints_held_out(name: str) -> bool:
    """Whether a name such as `test_hard` or `holdout` suggests data that must not train."""
    return any(word.rstrip("0123456789") in HELD_OUT_WORDS for word in _words(name))


def hints_split(name: str) -> bool:
    return hints_held_out(name) or any(word.startswith("train") for word in _words(name))


def note_leaks(names: pd.Series, splits: pd.Series, noun: str, notes: list[str]) -> None:
    """Report the names that occur in more than one split."""
    pairs = pd.DataFrame({"name": names, "split": splits}).drop_duplicates()
    pairs = pairs[pairs.duplicated("name", keep=False)].sort_values(["name", "split"])
    shared: dict[str, list[str]] = {}
    for name, split in pairs.itertuples(index=False):
        shared.setdefault(name, []).append(split)
    if shared:
        leaks = [f"{name} ({', '.join(among)})" for name, among in shared.items()]
        notes.append(f"{counted(len(leaks), noun)} in more than one split: {some(leaks, 5)}.")
