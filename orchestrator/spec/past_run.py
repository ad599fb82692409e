"""What a sweep file can take from an earlier run, through `extends` or `search.start_from`."""

from collections.abc import Callable
from dataclasses import dataclass

from mtmodel.common.storage import Location
from orchestrator.spec.space import Values


@dataclass(frozen=True)
class PastRun:
    folder: Location
    ranked: list[Values]  # the settings of its ranked configurations, best first
    winner: Values | None = None  # as a sweep file's `tasks`, `score` and `trial`
    data_dir: str | None = None


RunReader = Callable[[Location], PastRun | None]  # None if the folder holds no run
