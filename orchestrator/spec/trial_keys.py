"""Trial settings as flat, dotted keys: the form that spaces, --set and the ledger share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from mtmodel.config.label_keys import LABEL_KEYS, OF_TASK
from mtmodel.config.settings import TaskSettings, TrialSettings, variant_settings
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.spec import TaskSpec
from orchestrator.spec.document import Document, explain
from orchestrator.spec.options import Workers
from orchestrator.spec.space import Values

DEFAULTS: Values = TrialSettings().model_dump(exclude={"per_task", "variants"})


def to_settings(values: Mapping[str, Any]) -> TrialSettings:
    nested: Values = {"per_task": {}, "variants": {}}
    for key, value in values.items():
        if key.startswith("per_task."):
            _, task, name = key.split(".")
            nested["per_task"].setdefault(task, {})[name] = value
        elif "." in key:
            model, name = _field_of(key)
            nested["variants"][key] = getattr(model.model_validate({name: value}), name)
        else:
            nested[key] = value
    return TrialSettings.model_validate(nested)


def value_in_effect(
    values: Mapping[str, Any], key: str, specs: Mapping[str, TaskSpec] | None = None
) -> Any:
    """With `specs`, a key that is left to the tasks has their value, if they agree on one."""
    settings, (model, name) = to_settings(values), _field_of(key)
    owners = specs or {}
    if model is TaskSettings:
        task = key.split(".")[1]
        value = getattr(settings.of_task(task), name)
        owners = {task: owners[task]} if task in owners else {}
    elif model is TrialSettings:
        value = getattr(settings, key)
    else:
        return values.get(key, getattr(model(), name))
    if name not in LABEL_KEYS or value != OF_TASK:
        return value
    own = [vars(spec)[name] for spec in owners.values() if name in KINDS[spec.kind].keys]
    if not own or own.count(own[0]) < len(own):
        return value
    return own[0] or LABEL_KEYS[name]


def _field_of(key: str) -> tuple[type[BaseModel], str]:
    """The settings that a valid key belongs to, and its name among them."""
    owner, _, name = key.rpartition(".")
    if owner.startswith("per_task."):
        return TaskSettings, name
    return variant_settings()[owner] if owner else TrialSettings, name


@dataclass(frozen=True)
class KeyChecker:
    """Checks keys and values one at a time; `place` is where they stand in the document."""

    document: Document
    tasks: Sequence[str]

    def is_key(self, place: str, key: str) -> bool:
        parts = key.split(".")
        if key in Workers.model_fields:
            self.document.complain(place, f"changes speed, not results. Write it as workers.{key}.")
            return False
        if parts[0] != "per_task":
            own = (
                f"{name}.{each}"
                for name, m in variant_settings().items()
                for each in m.model_fields
            )
            return self.document.is_known(place, key, [*DEFAULTS, "per_task", *own])
        if len(parts) != 3:
            self.document.complain(place, "write it as per_task.TASK.KEY.")
            return False
        return self.document.is_known(
            place, parts[1], self.tasks, "task"
        ) and self.document.is_known(place, parts[2], TaskSettings.model_fields)

    def is_number(self, place: str, key: str) -> bool:
        model, name = _field_of(key)
        schema = model.model_json_schema()["properties"][name]
        is_number = schema.get("anyOf", [schema])[0].get("type") in ("number", "integer")
        if not is_number:
            self.document.complain(place, "is no number. List its values as [a, b].")
        return is_number

    def value(self, place: str, key: str, value: Any) -> Any:
        """The value in its key's type, such as 1.0 for 1."""
        model, name = _field_of(key)
        try:
            value = getattr(model.model_validate({name: value}), name)
        except ValidationError as error:
            for _, message in explain(error):
                self.document.complain(place, message)
            return value
        if key in ("train_tasks", "paced_by", "pretrain_tasks") and value:
            for task in value:
                self.document.is_known(place, task, self.tasks, f"task '{task}'")
            return [task for task in self.tasks if task in value]
        return self._encoder(place, value) if key == "encoder" else value

    def _encoder(self, place: str, name: str) -> str:
        """A folder is looked for beside the file that names it, then in the current one."""
        file = Path(self.document.where(place).rpartition(":")[0])
        for base in (file.parent if file.is_file() else Path(), Path()):
            if (folder := base / Path(name).expanduser()).is_dir():
                return str(folder.resolve())
        return name
