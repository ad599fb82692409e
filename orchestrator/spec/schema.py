"""JSON Schemas of the two kinds of YAML file, for editors. They are made from what validates."""

from typing import Any

from pydantic import BaseModel

from mtmodel.config.settings import VARIANTS, TaskSettings, TrialSettings, variant_settings
from mtmodel.tasks.keys import SplitFile
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.spec import TaskSpec
from orchestrator.spec.options import Search, Workers
from orchestrator.spec.trackers import TRACKERS

Schema = dict[str, Any]

_DRAFT = "http://json-schema.org/draft-07/schema#"
_NULL: Schema = {"type": "null"}
_TEXT: Schema = {"type": "string"}
_COLUMN: Schema = {"type": ["string", "integer"], "minimum": 0}
_DURATION: Schema = {"type": ["string", "null"], "pattern": r"^(\d+(\.\d+)? *[smhd] *)+$"}
_TASK_KEY = r"^per_task\.[^.]+\.{}$"


def task_set_schema() -> Schema:
    values = _one_or_more({"type": ["string", "number", "boolean"]})
    file_keys = _keys(SplitFile) | {"file": _one_or_more(_TEXT), "where": _mapping_of(values)}
    files = _one_or_more(_either(_TEXT, _NULL, _closed(file_keys) | {"required": ["file"]}))
    keys = _keys(TaskSpec) | dict.fromkeys(("train", "dev", "test"), files)
    keys["skip_labels"] = _either(values, _NULL)
    keys["text"] = _one_or_more(_one_or_more(_COLUMN)) | {"maxItems": 2}
    keys["kind"] = {"enum": list(KINDS)}
    keys["metric"] = {
        "enum": [None, *{name: 1 for kind in KINDS.values() for name in kind.metrics}]
    }
    keys["label"] = _one_or_more(_COLUMN)
    keys["positive"] = {"type": ["string", "number", "boolean", "null"]}
    unlabelled = [name for name, kind in KINDS.items() if 0 in kind.label_columns]
    task = _closed(keys) | {
        "required": ["kind", "train"],
        "if": {"properties": {"kind": {"enum": unlabelled}}},
        "else": {"required": ["text", "label"]},
    }
    return {"$schema": _DRAFT, "title": "mtsweep task set", **_mapping_of(task)}


def sweep_schema() -> Schema:
    trial, space = {"$ref": "#/definitions/trial"}, {"$ref": "#/definitions/space"}
    number: Schema = {"type": "number"}
    a_range = _closed({"low": number, "high": number, "log": {"type": "boolean"}})
    times = _closed({"times": {"type": "array", "items": number}})
    durations = dict.fromkeys(("timeout", "checkpoint_every"), _DURATION)
    ablation = {
        "carry": _either({"enum": ["better", "never"]}, {"type": "object"}),
        "tune": _settings(lambda value: _either(_one_or_more(value), a_range, times, _NULL)),
        "margin": number | {"minimum": 0, "exclusiveMaximum": 1},
        "test": {"type": "boolean"},
        "steps": _mapping_of(_mapping_of(trial)),
    }
    keys = {
        "extends": _TEXT,
        "tasks": _TEXT,
        "trial": trial,
        "space": space,
        "ablation": _closed(ablation),
        "search": _closed(_keys(Search) | {"time": _DURATION}),
        "workers": _closed(_keys(Workers) | durations),
        "score": _either({"enum": ["mean", "course"]}, _mapping_of(number)),
        "track": _one_or_more({"enum": list(TRACKERS)}),
    }
    definitions = {
        "trial": _settings(lambda value: value),
        "space": _settings(
            lambda value: _either(_one_or_more(value), a_range, _mapping_of(space), _NULL)
        ),
    }
    return {
        "$schema": _DRAFT,
        "title": "mtsweep sweep",
        "definitions": definitions,
        **_closed(keys),
    }


def _settings(form: Any) -> Schema:
    """Trial keys, nested or dotted, with each value in the given form."""
    general, own = (
        {key: form(value) for key, value in _keys(model).items()}
        for model in (TrialSettings, TaskSettings)
    )
    del general["variants"]
    dotted = {_TASK_KEY.format(key): value for key, value in own.items()}
    dotted[r"^per_task\.[^.]+$"] = _closed(own)
    for name, model in variant_settings().items():
        keys = {key: form(value) for key, value in _keys(model).items()}
        general |= {name: _closed(keys)} | {f"{name}.{key}": value for key, value in keys.items()}
    dotted[r"^(?!per_task\.)[^.]+\.[^.]+$"] = {}  # a plug-in's own setting
    return _closed(general | {"per_task": _mapping_of(_closed(own))}) | {
        "patternProperties": dotted
    }


def _keys(model: type[BaseModel]) -> Schema:
    keys: Schema = model.model_json_schema()["properties"]
    for key, value in keys.items():
        value.pop("title", None)
        if key in VARIANTS and model in (TrialSettings, TaskSettings):
            value["examples"] = list(VARIANTS[key])  # no enum: a plug-in may add a name
    return keys


def _closed(keys: Schema) -> Schema:
    return {"type": ["object", "null"], "properties": keys, "additionalProperties": False}


def _mapping_of(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


def _either(*forms: Schema) -> Schema:
    return {"anyOf": list(forms)}


def _one_or_more(value: Schema) -> Schema:
    return _either(value, {"type": "array", "items": value, "minItems": 1})
