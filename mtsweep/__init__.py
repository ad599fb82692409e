"""The Python API: runs for notebooks, and models for programs. docs/python.md describes it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mtmodel.common.errors import InputError

if TYPE_CHECKING:
    from mtmodel.inference.predictor import Predictor
    from mtsweep.run import Run

__all__ = ["InputError", "load_model", "load_run"]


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
