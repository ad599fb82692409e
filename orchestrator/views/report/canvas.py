"""What the report's plots share: their style, their titles, and their way into SVG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from mtmodel.tasks.kinds import metric_named
from orchestrator.run.history import History
from orchestrator.stats.verdict import SCORE

NARROW = 3.75  # inches, which are 360 px: a phone shows it at full size
MOST_TASKS = 12
INK, SOFT = "#1c232b", "#5b6570"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mtsweep",
    "text.parse_math": False,  # a $ in a user's name is text
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
}


@dataclass
class Plot:
    figure: Figure
    what: str  # for a reader who cannot see it
    svg: str = ""


@contextmanager
def drawing(what: str, height: float = 2.6, width: float = NARROW) -> Iterator[Plot]:
    """The plot has its `svg` after the block."""
    # It warns of glyphs that its own font lacks, but the browser's fonts draw the text.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        plot = Plot(Figure(figsize=(width, height), layout="constrained"), what)
        yield plot
        text, blank = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
        plot.figure.savefig(text, format="svg", metadata=blank, dpi=192)
        plot.svg = text.getvalue()


def title(task: str, history: History) -> str:
    if task == SCORE:
        return task
    metric = history.launch.data[task]["metric"]
    return f"{short(task, 14)}, {metric}" + "\n(less is better)" * metric_named(metric).is_error


def short(name: str, longest: int) -> str:
    name = "".join(filter(str.isprintable, name))  # XML cannot hold control characters
    return name if len(name) <= longest else name[: longest - 1] + "…"
