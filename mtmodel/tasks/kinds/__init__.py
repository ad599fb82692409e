"""The task kinds. Every module here registers one."""

import importlib
import pkgutil

from mtmodel.tasks.kind import KINDS
from mtmodel.tasks.metrics import Metric

__all__ = ["KINDS", "metric_named"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def metric_named(name: str) -> Metric:
    """For its direction and scale, which are the same in every kind that has it."""
    return next(kind.metrics[name] for kind in KINDS.values() if name in kind.metrics)
