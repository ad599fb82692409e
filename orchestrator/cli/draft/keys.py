"""A drafted task's keys, and their YAML."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from orchestrator.spec.task_set import CHOICE


@dataclass
class Draft:
    keys: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def choose(self, key: str, candidates: list[Any], is_settled: bool = False) -> None:
        self.keys[key] = candidates[0] if is_settled else {CHOICE: candidates}

    @property
    def open_keys(self) -> list[str]:
        return [key for key, own in self.keys.items() if isinstance(own, dict) and CHOICE in own]


def as_yaml(tasks: Mapping[str, Draft], notes: list[str]) -> str:
    lines = [f"# {note}" for note in notes]
    for name, task in tasks.items():
        lines.append(f"{in_flow(name)}:")
        lines += [f"  {key}: {in_flow(value)}" for key, value in task.keys.items()]
        lines += [f"  # {line}" for note in task.notes for line in note.split("\n")]
    return "".join(f"{escaped(line)}\n" for line in lines)


class _Representer(SafeRepresenter):
    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"', anchor)


def in_flow(value: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.width = True, 2**30
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(value, text)
    return text.getvalue().partition("\n")[0]


def escaped(text: str) -> str:
    """Control characters as escapes, which YAML reads within double quotes."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
