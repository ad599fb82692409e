"""Size and prediction speed, as tables show them."""

from collections.abc import Iterator

from orchestrator.run.costs import RunCosts
from orchestrator.run.history import History
from orchestrator.run.ranking import ConfigResult
from orchestrator.views.formats import millions, rounded, speed


def cost_columns(shown: list[ConfigResult], history: History) -> list[list[str]]:
    """No columns for a run that has no such figures."""
    run = RunCosts(history)
    costs = [run.of(each.config.id) for each in shown]
    return [
        ["params", *(millions(each.parameters) for each in costs)],
        ["MB", *(rounded(each.megabytes) for each in costs)],
        ["rows/s", *(speed(each.rows_per_second) for each in costs)],
    ] * run.are_known


def cost_notes(history: History) -> Iterator[str]:
    if hardware := RunCosts(history).hardware:
        mix = ", equally many of each task in the score," * (len(history.launch.terms) > 1)
        yield (
            f"params and MB are the exported model's. rows/s = tokenized dev rows{mix} that it "
            f"predicts in a second on {hardware}"
        )
