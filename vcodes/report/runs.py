"""`report`: one page and one Markdown table over continual-learning runs."""

import re
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from vcodes.continual.result import LearnResult
from vcodes.errors import InputError
from vcodes.recipe import Location
from vcodes.report.plots import plots
from vcodes.report.statistics import Group, grouped, paired_difference
from vcodes.wording import in_units, some

_SHARES = {
    "Accuracy": "final_accuracy",
    "Mean of tasks": "final_task_mean",
    "Train": "train_accuracy",
    "Forgetting": "forgetting",
}
_SIZES = {"Buffer": "buffer_bytes", "Models": "model_bytes"}
_MARK = "<!-- vcodes report -->\n"


def write_report(
    runs: Iterable[Location], out: Location, against: str | None = None
) -> tuple[list[dict[str, Any]], str]:
    """Write the page `out` and its table as `.md`. Returns the figures, and that table."""
    page, table = Path(out), Path(out).with_suffix(".md")
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is the page, so give a name that ends in .html, not {page}")
    for path in (page, table):
        if path.exists() and _MARK.encode() not in path.read_bytes()[:100]:
            raise InputError(f"{path} is not a report, and would be lost. Choose another --out.")
    groups = grouped(map(LearnResult.read, dict.fromkeys(Path(run).resolve() for run in runs)))
    reference = _reference(groups, against)
    figures = [
        {"name": group.name, "runs": len(group.runs)}
        | {field: group.spread(field) for field in (_SHARES | _SIZES).values()}
        | {"difference": None if group is reference else paired_difference(group, reference)}
        for group in groups
    ]
    cells = [["Method", "Runs", *_SHARES, *_SIZES, f"Less {reference.name}"], *map(_cells, figures)]
    pages = Environment(
        loader=PackageLoader("vcodes.report", ""), autoescape=True, undefined=StrictUndefined
    )
    html = pages.get_template("runs.html").render(
        cells=cells, groups=groups, plots=b64encode(plots(groups)).decode()
    )
    markdown = _markdown(cells)
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(html, "utf-8")
    table.write_text(f"{_MARK}{markdown}\n", "utf-8")
    return figures, markdown


def _reference(groups: list[Group], name: str | None) -> Group:
    named = {group.name: group for group in groups}
    if name is not None and name not in named:
        raise InputError(f"--against takes one of {some(named, 20)}, not {name!r}")
    return named.get(name or "cram", groups[0])


def _cells(row: dict[str, Any]) -> list[str]:
    def points(spread: tuple[float, float | None] | None) -> str:
        return " ± ".join(f"{100 * v:.1f}" for v in spread or () if v is not None) or "–"

    gains = [f"{100 * value:+.1f}" for value in row["difference"] or ()]
    return [
        row["name"],
        str(row["runs"]),
        *(points(row[field]) for field in _SHARES.values()),
        *(in_units(row[field][0]) for field in _SIZES.values()),
        "{} ({} to {})".format(*gains) if gains else "–",
    ]


def _markdown(cells: list[list[str]]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(cell.split()))

    lines = [f"| {' | '.join(map(text, row))} |" for row in cells]
    return "\n".join([lines[0], "|---" + "|--:" * (len(cells[0]) - 1) + "|", *lines[1:]])
