"""Reports as people read them. `--json` prints the same facts."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from vcodes.wording import counted, in_units, some

Facts = dict[str, Any]


def store(facts: Facts) -> str:
    size = f"{in_units(facts['bytes'])} in {counted(facts['segments'], 'segment')}"
    lines = [
        ("Store", f"{facts['url']} (format {facts['format']}, commit {facts['commit']})"),
        ("Clips", f"{facts['clips']:,} of {_settings(facts)}; {size}"),
        ("Splits", ", ".join(f"{name} {count:,}" for name, count in facts["splits"].items())),
        ("Labels", f"{facts['classes']:,} classes, {counted(facts['tasks'], 'task')}"),
        ("Columns", ", ".join(facts["columns"])),
    ]
    for name, version in facts["versions"].items():
        traits = [
            counted(version["clips"], "clip"),
            f"{version['architecture']} {tuple(version['code_shape'])} {version['dtype']}",
            f"{version['code_bytes']:,} bytes a clip ({version['ratio']:,.0f}×)",
            version["parent"] and f"from {version['parent']}",
            "" if version["weight_bytes"] else "weights freed",
        ]
        current = " (current)" if name == facts["version"] else ""
        lines.append(("Version", f"{name}{current}: {', '.join(filter(None, traits))}"))
    reasons = Counter(skip["reason"] for skip in facts["skipped"].values())
    lines.append(("Skipped", ", ".join(f"{n:,} {reason}" for reason, n in reasons.most_common())))
    if refresh := facts["refresh"]:
        left = counted(refresh["clips_left"], "clip")
        lines.append(
            ("Refresh", f"{refresh['from']} to {refresh['to']} is unfinished: {left} left")
        )
    for job, parts in facts["unfinished"].items():
        waiting = [f"{part}/{parts['total']}" for part in parts["unfinished"]]
        lines.append(("Parts", f"{job} is unfinished: --part {some(waiting, 10)}"))
    lines += [("Shards", f"{url} is behind this store") for url in facts["shards_behind"]]
    return _aligned(lines)


def shards(facts: Facts) -> str:
    standing = {
        True: "; the shards are behind it, so run `vcodes shard` again",
        False: "; the shards are up to date",
        None: "",
    }
    size = f"{in_units(facts['bytes'])} in {counted(facts['tars'], 'tar')}"
    return _aligned(
        [
            ("Shards", f"{facts['url']} (format {facts['format']})"),
            ("Clips", f"{facts['clips']:,} of {_settings(facts)}; {size}"),
            ("Splits", ", ".join(f"{name} {s['clips']:,}" for name, s in facts["splits"].items())),
            ("Version", f"{facts['version']}: {tuple(facts['code_shape'])} {facts['dtype']}"),
            ("Store", f"commit {facts['commit']}{standing[facts['behind']]}"),
        ]
    )


def faults(facts: Facts, can_repair: bool) -> str:
    lines = []
    for heading, key in (("Repaired", "repaired"), ("Damaged", "faults")):
        for fault in facts[key]:
            clips = f"; clips {some(fault['clips'], 5)}" if fault["clips"] else ""
            lines.append(f"{heading}: {fault['file']} is {fault['problem']}{clips}")
    if facts["intact"]:
        lines.append("Every byte is intact.")
    elif can_repair:
        lines.append("`vcodes verify --repair` drops the damaged clips; --json lists them all.")
    return "\n".join(lines)


def recipes(listed: Facts) -> str:
    return "\n\n".join(
        f"{kind}:\n{_aligned(names.items(), '  ')}" for kind, names in listed.items()
    )


def _settings(facts: Facts) -> str:
    return "{size} px, {frames} frames at {fps:g} fps".format(**facts["settings"])


def _aligned(pairs: Iterable[tuple[str, str]], indent: str = "") -> str:
    shown = [(name, text) for name, text in pairs if text]
    width = max(len(name) for name, _ in shown)
    return "\n".join(f"{indent}{name:<{width}}  {text}" for name, text in shown)
