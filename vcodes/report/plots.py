"""Plots over groups of runs, as SVG."""

from io import BytesIO

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from vcodes.report.statistics import Group

_MARKERS = "osD^v"


@rc_context({"text.parse_math": False, "svg.hashsalt": "vcodes"})
def plots(groups: list[Group]) -> bytes:
    """Accuracy over tasks, and final accuracy against memory, with one legend."""
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    over_tasks, by_memory = figure.subplots(1, 2, sharey=True)
    lines = []
    for number, group in enumerate(groups):
        style = {"color": colormaps["tab10"](number % 10), "marker": _MARKERS[number // 10 % 5]}
        runs = list(group.runs.values())
        courses = np.array([[stage.accuracy for stage in run.stages] for run in runs], float)
        tasks = np.arange(courses.shape[1]) + 1 + len(runs[0].tasks) - courses.shape[1]
        lines += over_tasks.plot(tasks, courses.mean(0), **style)
        memory = np.mean([run.buffer_bytes + run.model_bytes for run in runs])
        by_memory.errorbar(memory, courses[:, -1].mean(), _deviation(courses[:, -1]), **style)
    _label(over_tasks, "Accuracy on the tasks so far", "tasks learnt")
    over_tasks.xaxis.set_major_locator(MaxNLocator(integer=True))
    _label(by_memory, "Final accuracy against memory", "buffer and models")
    by_memory.set_xscale("log")
    by_memory.xaxis.set_major_formatter(EngFormatter("B"))
    figure.legend(lines, [g.name for g in groups], loc="outside right upper", frameon=False)
    figure.savefig(data := BytesIO(), format="svg", metadata={"Date": None})
    return data.getvalue()


def _deviation(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0


def _label(axes: Axes, title: str, across: str) -> None:
    axes.set(title=title, xlabel=across, ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
