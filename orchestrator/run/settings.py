"""A configuration's settings with their defaults, as the ledger alone tells them."""

from typing import Any

from orchestrator.run.history import Config, History

DEFAULT = "default"  # for a value that follows from others, or that the run did not record


def setting_of(config: Config, history: History, key: str) -> Any:
    launch = history.launch
    name = key.rpartition(".")[2] if key.startswith("per_task.") else key
    default = launch.defaults.get(name)
    value = config.settings.get(key, config.settings.get(name, default))
    is_given = key in config.settings or name in config.settings
    if value is None and key == "train_tasks":
        return list(launch.data)
    if value == "auto" and key == "precision":
        return launch.auto_precision
    is_switched_off = is_given and (default is not None or not launch.defaults)
    return DEFAULT if value is None and not is_switched_off else value
