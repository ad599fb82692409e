"""`class_weights` and `threshold` as trial keys, which beat the task keys of those names."""

from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal

from pydantic import BeforeValidator

from mtmodel.common.errors import InputError
from mtmodel.nn.labels import Labels
from mtmodel.tasks.keys import Probability, as_class_weights, as_threshold
from mtmodel.tasks.task import Task

LABEL_KEYS = {"class_weights": "none", "threshold": None}  # each with its value for "no such key"
OF_TASK: Final = "task"  # the default, since null has to undo what the task set says


def _as_weights_setting(value: Any) -> Any:
    """One spelling for each setting, as it goes into tables and into a run's definition."""
    weights = value if value == OF_TASK else as_class_weights(value)
    return dict(sorted(weights.items())) if isinstance(weights, dict) else weights or "none"


def _as_threshold_setting(value: Any) -> Any:
    return value if value == OF_TASK else as_threshold(value)


WeightsSetting = Annotated[
    Literal["task", "none", "balanced"] | dict[str, float] | None,
    BeforeValidator(_as_weights_setting),
]
ThresholdSetting = Annotated[
    Literal["task", "auto"] | Probability | None, BeforeValidator(_as_threshold_setting)
]


def labels_under(task: Task, settings: Mapping[str, Any]) -> Labels:
    """The task keeps its own value in place of one that it cannot take."""
    keys = {key: settings[key] for key in LABEL_KEYS if not why_not_for(task, key, settings[key])}
    return _labels_with(task, keys)


def why_not_for(task: Task, key: str, value: Any) -> str | None:
    if value in (OF_TASK, LABEL_KEYS[key]):
        return None
    if key not in task.kind.keys:
        return f"it is not for `kind: {task.spec.kind}`."
    try:
        _labels_with(task, {key: value})
    except InputError as error:
        return str(error)
    return None


def _labels_with(task: Task, keys: Mapping[str, Any]) -> Labels:
    given = {k: None if v == LABEL_KEYS[k] else v for k, v in keys.items() if v != OF_TASK}
    if not given:
        return task.labels
    spec = task.spec.model_copy(update=given)
    return task.kind.with_label_keys(spec, task.labels, task.class_counts)
