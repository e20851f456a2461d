"""What a shard folder holds, and whether its store has moved on. Imports no torch."""

import re
from contextlib import suppress
from typing import Any

from vcodes.errors import VcodesError
from vcodes.recipe import Location, Settings
from vcodes.shards.hashing import digest
from vcodes.shards.manifest import MANIFEST, OWN_NAME, Manifest, Source, folder_above, locate
from vcodes.store import Store
from vcodes.store.files import Files
from vcodes.store.sealed import seal, unseal
from vcodes.store.verify import NOTES


class Note(Settings):
    """What a store remembers of a folder that was sharded from it."""

    url: str
    sources: dict[str, Source]
    left_out: tuple[str, ...]

    @classmethod
    def of(cls, url: str, manifest: Manifest) -> "Note":
        sources = {name: split.source for name, split in manifest.splits.items()}
        return cls(url=url, sources=sources, left_out=manifest.left_out)

    def is_behind(self, store: Store) -> bool:
        changed = store.state.changed
        if any(
            changed > source.commit and source.segments != source_of(store, name).segments
            for name, source in self.sources.items()
        ):
            return True
        has_new_split = not set(splits_of(store)) <= {*self.sources, *self.left_out}
        return has_new_split and all(changed > source.commit for source in self.sources.values())


def splits_of(store: Store) -> list[str]:
    return sorted({segment.split for segment in store.segments})


def source_of(store: Store, split: str) -> Source:
    segments = [
        (segment.name, segment.mask) for segment in store.segments if segment.split == split
    ]
    return Source(commit=store.commit, segments=digest(segments, list(store.state.columns.items())))


def is_shard_folder(url: Location) -> bool:
    """Whether `url` is a folder that `shard` wrote, or one of its splits, damaged or not."""
    files = Files(url)
    if files.exists(MANIFEST) or any(re.fullmatch(OWN_NAME, name) for name in files.list("")):
        return True
    # A server may not list folders.
    return not files.is_local and folder_above(files)[0].exists(MANIFEST) and not files.list("")


def describe_shards(url: Location, store: Store | None = None) -> dict[str, Any]:
    """`behind` is None unless `store` is the one that the shards were written from."""
    files, manifest, _ = locate(url)
    splits: dict[str, dict[str, Any]] = {
        name: {
            "clips": split.clips,
            "tars": len(split.tars),
            "bytes": sum(tar.size for tar in split.tars),
            "commit": split.source.commit,
            "seed": split.options.seed,
            "selection": split.options.selection.model_dump(mode="json", exclude_defaults=True),
        }
        for name, split in manifest.splits.items()
    }
    behind = None
    if store is not None and store.id == manifest.store:
        behind = Note.of(files.url, manifest).is_behind(store)
    return {
        "url": files.url,
        "format": manifest.format,
        "store_id": manifest.store,
        "commit": manifest.commit,
        "behind": behind,
        "version": manifest.version.name,
        "code_shape": list(manifest.version.code_shape),
        "dtype": manifest.version.dtype,
        "settings": manifest.settings.model_dump(),
        "classes": len(manifest.classes),
        "tasks": len(manifest.tasks),
        **{key: sum(split[key] for split in splits.values()) for key in ("clips", "tars", "bytes")},
        "splits": splits,
    }


def leave_note(store: Store, url: str, manifest: Manifest) -> None:
    path = f"{NOTES}/{digest(url)}.json"
    note = seal(Note.of(url, manifest).model_dump_json().encode())
    with suppress(OSError, VcodesError):  # The store may be read-only.
        if not store.files.exists(path) or store.files.read(path) != note:
            store.files.replace(path, note)


def shards_behind(store: Store) -> list[str]:
    """The folders sharded from this store before its clips last changed. None is opened."""
    urls = []
    for name in store.files.list(NOTES):
        with suppress(OSError, ValueError, VcodesError):  # A note is only a reminder.
            note = Note.model_validate_json(unseal(store.files.read(f"{NOTES}/{name}"), name))
            if note.is_behind(store):
                urls.append(note.url)
    return sorted(urls)
