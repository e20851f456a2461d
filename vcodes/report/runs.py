"""`report`: one page and one Markdown table over continual-learning runs."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vcodes.continual.result import LearnResult
from vcodes.errors import InputError
from vcodes.recipe import Location
from vcodes.report.pages import MARK, require_ours, require_page, write_page
from vcodes.report.plots import plots
from vcodes.report.statistics import Group, grouped, omega_all, paired_difference
from vcodes.wording import in_units, some

_SHARES = {
    "Accuracy": "final_accuracy",
    "Top-5": "final_top5_accuracy",
    "Mean of tasks": "final_task_mean",
    "Train": "train_accuracy",
    "Forgetting": "forgetting",
}
_SIZES = {"Buffer": "buffer_bytes", "Models": "model_bytes"}
_RATE = "updates_a_second"
_NONE = "–"


def write_report(
    runs: Iterable[Location], out: Location, against: str | None = None
) -> tuple[list[dict[str, Any]], str]:
    """Write the page `out` and its table as `.md`. Returns the figures, and that table."""
    require_page(page := Path(out))
    require_ours(table := page.with_suffix(".md"))
    groups = grouped(map(LearnResult.read, dict.fromkeys(Path(run).resolve() for run in runs)))
    names = [name for group in groups for name in (group.first.name, group.name)]
    if against is not None and against not in names:
        raise InputError(
            f"--against takes one of {some(dict.fromkeys(names), 20)}, not {against!r}"
        )
    against = against or next(name for name in ("cram", "remind", names[0]) if name in names)
    figures = [_figures(group, groups, against) for group in groups]
    rows = [_cells(row, against) for row in figures]
    shown = [title for title in rows[0] if any(row[title] != _NONE for row in rows)]
    cells = [shown, *([row[title] for title in shown] for row in rows)]
    orderings = dict.fromkeys(group.first.settings["ordering"] for group in groups)
    pictures = {
        ordering: (plots([g for g in groups if g.first.settings["ordering"] == ordering]))
        for ordering in orderings
    }
    write_page(page, "runs.html", cells=cells, groups=groups, pictures=pictures)
    markdown = _markdown(cells)
    table.write_text(f"{MARK}{markdown}\n", "utf-8")
    return figures, markdown


def _figures(group: Group, groups: list[Group], against: str) -> dict[str, Any]:
    peers = [other for other in groups if other.scenario == group.scenario]
    offline = next((peer for peer in peers if peer.first.settings["method"] == "offline"), None)
    rivals = (other for other in peers + groups if against in (other.name, other.first.name))
    rival = next(rivals)
    return {
        "name": group.name,
        "runs": len(group.runs),
        **{field: group.spread(field) for field in (*_SHARES.values(), *_SIZES.values(), _RATE)},
        "omega_all": offline and omega_all(group, offline),
        "difference": None if group is rival else paired_difference(group, rival),
    }


def _cells(row: dict[str, Any], against: str) -> dict[str, str]:
    def spread(field: str, layout: str, scale: int = 1) -> str:
        known = (value for value in row[field] or () if value is not None)
        return " ± ".join(format(scale * value, layout) for value in known) or _NONE

    gains = [f"{100 * value:+.1f}" for value in row["difference"] or ()]
    return {
        "Method": row["name"],
        "Runs": str(row["runs"]),
        **{title: spread(field, ".1f", 100) for title, field in _SHARES.items()},
        "Ω_all": spread("omega_all", ".3f"),
        **{title: in_units(row[field][0]) for title, field in _SIZES.items()},
        "Updates a second": f"{row[_RATE][0]:,.0f}" if row[_RATE] else _NONE,
        f"Minus {against}": "{} ({} to {})".format(*gains) if gains else _NONE,
    }


def _markdown(cells: list[list[str]]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(cell.split()))

    lines = [f"| {' | '.join(map(text, row))} |" for row in cells]
    return "\n".join([lines[0], "|---" + "|--:" * (len(cells[0]) - 1) + "|", *lines[1:]])
