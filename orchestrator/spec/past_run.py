"""What a sweep can take from an earlier run: by `extends`, by `start_from` or by adding to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mtmodel.common.storage import Location
from orchestrator.spec.space import Space, Values


@dataclass(frozen=True)
class PastRun:
    folder: Location
    ranked: list[Values]  # the settings of its ranked configurations, best first
    winner: Values | None = None  # as a sweep file's `tasks`, `score` and `trial`
    data_dir: str | None = None
    first_seed: int = 0
    has_searched: bool = False  # it is a search, and chose among configurations
    looks: Sequence[int] = ()  # of an ablation


@dataclass(frozen=True)
class Trained:
    """What a sweep must still mean by the configurations of a run, to add to it."""

    space: Space
    points: dict[str, Values]  # by configuration; of an ablation, those that have a result
    auto_precision: str


RunReader = Callable[[Location], PastRun | None]  # None if the folder holds no run
