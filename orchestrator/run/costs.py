"""Each configuration's size and prediction speed, from the timings of the whole run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from orchestrator.run.history import History


@dataclass(frozen=True)
class Cost:
    parameters: int | None = None
    megabytes: float | None = None
    # For equally many rows of each task of the score. None if the configuration lacks one.
    rows_per_second: float | None = None
    by_task: dict[str, float] = field(default_factory=dict)  # rows a second


class RunCosts:
    """Noise only ever adds time, so a computation counts at its fastest in any trial."""

    def __init__(self, history: History) -> None:
        epochs = ((e.config, epoch.costs) for e in history.trials.values() for epoch in e.epochs)
        recorded = [(config, costs) for config, costs in epochs if costs]
        fastest: dict[str, dict[str, float]] = defaultdict(dict)
        for _, costs in recorded:
            for task, seconds in costs["row_seconds"].items():
                known, computation = fastest[costs["hardware"]], costs["computations"][task]
                known[computation] = min(seconds, known.get(computation, seconds))
        # Speeds on different machines cannot be compared. Of two that tie, the later counts.
        self.hardware = max(reversed(fastest), key=lambda each: len(fastest[each]), default=None)
        self._seconds = fastest[self.hardware] if self.hardware else {}
        self._latest = dict(recorded)
        self._scored = list(history.launch.terms) if history.launches else []

    @property
    def are_known(self) -> bool:
        """Format 1 recorded none."""
        return bool(self._latest)

    def of(self, config: str) -> Cost:
        if (costs := self._latest.get(config)) is None:
            return Cost()
        seconds = {
            task: self._seconds[computation]
            for task, computation in costs["computations"].items()
            if computation in self._seconds
        }
        has_all = all(task in seconds for task in self._scored)
        return Cost(
            costs["parameters"],
            costs["bytes"] / 1e6,
            1 / fmean(seconds[task] for task in self._scored) if has_all else None,
            {task: 1 / each for task, each in seconds.items()},
        )


def pareto_front(scores: Sequence[float], costs: Sequence[float], tolerance: float) -> list[int]:
    """The places of the best score, and of each next one that is cheaper by more than `tolerance`.

    Of equal scores, the cheaper counts, and then the first.
    """
    front: list[int] = []
    for at in sorted(range(len(scores)), key=lambda at: -scores[at]):
        if not front or costs[at] * (1 + tolerance) < costs[front[-1]]:
            front = [*(each for each in front if scores[each] > scores[at]), at]
    return front
