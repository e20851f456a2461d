"""What a store holds, from its log alone, so that the answer is quick at any size."""

from collections import Counter
from html import escape
from math import prod
from typing import Any

from vcodes.store.handle import Store
from vcodes.store.log import FORMAT
from vcodes.store.staging import unstaged
from vcodes.wording import in_units, some


def as_html(store: Store) -> str:
    """A small table, for notebooks."""
    facts = describe(store)
    rows = {
        "vcodes.Store": f"{store.url}, commit {store.commit}",
        "clips": f"{len(store):,} of {store.settings}, in {in_units(facts['bytes'])}",
        "splits": ", ".join(f"{name} {clips:,}" for name, clips in facts["splits"].items()),
        "version": f"{store.version}, of {some(store.versions, 8)}",
        "classes": some(store.classes, 8),
        "tasks": some(store.tasks, 8),
    }
    line = '<tr><th>{}</th><td style="text-align: left">{}</td></tr>'
    return f"<table>{''.join(line.format(key, escape(text)) for key, text in rows.items())}</table>"


def describe(store: Store) -> dict[str, Any]:
    state = store.state
    by_split: Counter[str] = Counter()
    by_version: Counter[str] = Counter()
    for segment in store.segments:
        by_split[segment.split] += segment.live
        by_version[segment.version] += segment.live
    refresh = state.refresh and {
        "from": state.refresh.source,
        "to": state.refresh.target,
        "clips_left": sum(segment.live for segment in unstaged(state, state.refresh.source)),
    }
    return {
        "url": store.url,
        "format": FORMAT,
        "commit": store.commit,
        "clips": len(store),
        "bytes": sum(segment.bytes for segment in state.segments.values()),
        "segments": len(state.segments),
        "settings": store.settings.model_dump(),
        "splits": dict(by_split),
        "classes": len(state.classes),
        "tasks": len(state.tasks),
        "columns": list(state.columns),
        "version": store.version,
        "versions": {
            name: {
                "clips": by_version[name],
                "architecture": version.config.get("architecture"),
                "code_shape": list(version.code_shape),
                "dtype": version.dtype,
                "code_bytes": version.code_bytes,
                "ratio": prod(store.settings.shape) / version.code_bytes,
                "weight_bytes": version.weights and version.weights.size,
                "parent": version.parent,
                "hash": version.hash,
                "trained_on": version.trained_on,
            }
            for name, version in state.versions.items()
        },
        "skipped": {name: skip.model_dump() for name, skip in state.skipped.items()},
        "refresh": refresh,
        "unfinished": {
            job: parts.model_dump(include={"total", "unfinished"})
            for job, parts in state.parts.items()
        },
    }
