"""Where a manifest lies, and the files that its paths name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from fsspec.core import split_protocol

from vcodes.datasets.files import (
    TABLE_SUFFIXES,
    Root,
    stem,
)
from vcodes.errors import InputError
from vcodes.file_names import suffix

# Below this many files in a folder, asking for each is cheaper than listing a large folder.
WORTH_LISTING = 16


def locate_manifest(root: Root) -> tuple[Root, str]:
    """The manifest's folder, and its name."""
    # Over HTTP every page passes for a folder, so a table's suffix decides first.
    if root.fs.isfile(root.path) and (
        suffix(root.path) in TABLE_SUFFIXES or not root.fs.isdir(root.path)
    ):
        return root.parent, root.name
    names = root.names() if root.fs.isdir(root.path) else []
    names = [
        name
        for name in names
        if stem(name).lower() == "manifest" and suffix(name) in TABLE_SUFFIXES
    ]
    if len(names) > 1:
        raise InputError(f"{root.url} holds {' and '.join(names)}. Give one of them as --root.")
    if not names:
        raise root.lacks("a table, or a folder with manifest.csv, .tsv, .jsonl or .parquet,")
    return root, names[0]


def video_name(path: str, folder: Root) -> str:
    """One spelling of a path, relative to the manifest if it lies below it."""
    if not path or "\0" in path:
        raise ValueError("is not a path")
    path = re.sub(r"^(file|local)://", "", path) if "::" not in path else path
    if not split_protocol(path)[0]:
        path = posixpath.normpath(path.replace("\\", "/"))
    return path.removesuffix("/").removeprefix(folder.url_of(""))


def existing_sources(videos: Collection[str], folder: Root) -> dict[str, str]:
    """The absolute path or URL of each video that exists."""
    by_parent = defaultdict(list)
    for video in videos:
        # The path inside an archive comes first: zip://a.mp4::videos.zip.
        inner, chained, container = video.partition("::")
        cut = inner.rfind("/") + 1
        by_parent[inner[:cut], chained + container].append((video, inner[cut:]))
    sources = {}
    for (parent, container), entries in by_parent.items():
        if split_protocol(parent)[0] or re.match(r"/|~/|[A-Za-z]:/", parent):
            place = Root.at(parent + container)
        else:
            place = folder.child(parent)
        listed: set[str] = set()
        if len(entries) >= WORTH_LISTING:
            # A bucket or server may allow reading but not listing.
            with suppress(OSError, NotImplementedError):
                listed = set(place.names())
        for video, name in entries:
            if name in listed or place.fs.exists(place.path_of(name)):
                sources[video] = place.url_of(name)
    return sources
