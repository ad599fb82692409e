"""The Python API: sweeps, their runs and their models. docs/python.md describes it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtmodel.common.errors import InputError

if TYPE_CHECKING:
    from mtmodel.inference.predictor import Predictor
    from mtsweep.run import Run

__all__ = ["InputError", "load_model", "load_run", "sweep"]


def sweep(
    space: str | Path | Mapping[str, Any],
    tasks: str | Path | Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    address: str | None = None,
    *,
    plugins: Sequence[str | Path] = (),
) -> "Run":
    """Runs or continues a sweep, as `mtsweep sweep` does, and shows its progress.

    `space` and `tasks` are names, files or dicts. In a dict, a split can be a pandas, Arrow or
    `datasets` table. `overrides` is such as `{"trial.lr": 3e-5}`.

    An interrupt is raised once the sweep has stopped, and the same call continues the run.
    """
    from mtsweep.arguments import request_fields
    from mtsweep.process import run_in_child

    fields = request_fields(space, tasks, out, data_dir, overrides, address, plugins)
    return load_run(run_in_child(fields))


def load_model(
    folder: str | Path,
    *,
    device: str | None = None,
    precision: str | None = None,
    plugins: Sequence[str | Path] = (),
) -> "Predictor":
    """An exported model, or a run's winner."""
    from mtmodel.config.plugins import load_plugins
    from mtmodel.inference.predictor import Predictor
    from orchestrator.run.models import find_model

    load_plugins(plugins)
    return Predictor(find_model(folder), device, precision)


def load_run(folder: str | Path) -> "Run":
    """A run as it stands now, finished or not. It imports neither torch nor Ray."""
    from mtsweep.run import Run

    return Run(folder)
