"""What both dashboards call a configuration, and the settings that they show of it."""

from typing import Any

from orchestrator.run.history import History
from orchestrator.run.settings import setting_of
from orchestrator.run.tables import searched_keys
from orchestrator.spec.space import Space, Values, label
from orchestrator.views.formats import settings
from orchestrator.views.results import arm_names

ARM = "arm"


def varied_settings(history: History) -> dict[str, Values]:
    """By configuration. Each key has only numbers or only texts, so that a plot can order it."""
    configs, keys = history.configs.values(), searched_keys(history)
    if history.launch.method != "ablation":
        found = {config.id: config.point for config in configs}
    else:
        names = arm_names(history)  # an arm is among them from its first look
        found = {
            config.id: {ARM: names.get(config.id) or settings(config.point) or "base"}
            | {key: setting_of(config, history, key) for key in keys}
            for config in configs
        }
    space = Space.from_json(history.launch.space)
    texts = {key for own in found.values() for key, value in own.items() if not _is_number(value)}
    texts |= {key for key in keys if not all(map(_is_number, space.choices(key)))}
    return {
        config: {key: label(value) if key in texts else value for key, value in own.items()}
        for config, own in found.items()
    }


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
