"""YAML that remembers where each key was written, so that errors can point there."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from mtmodel.common.errors import InputError, excerpt, suggest

MAX_BYTES = 200_000
MAX_VALUES = 20_000  # with aliases expanded

Model = TypeVar("Model", bound=BaseModel)


@dataclass
class Document:
    """Problems are gathered, so that the user can fix them all at once."""

    name: str
    data: Any = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # by dotted key
    problems: list[str] = field(default_factory=list)

    def where(self, key: str) -> str:
        while key and key not in self.origins:
            key = key.rpartition(".")[0]
        return self.origins.get(key, self.name)

    def complain(self, key: str, message: str) -> None:
        self.problems.append(f"{self.where(key)}: {key}: {message}")

    def raise_problems(self) -> None:
        if self.problems:
            raise InputError("\n".join(dict.fromkeys(self.problems)))

    def mapping(self, key: str, value: object) -> Mapping[Any, Any]:
        """An empty section counts as an empty mapping."""
        if value is not None and not isinstance(value, dict):
            self.complain(key, f"needs `key: value` entries, not {excerpt(value)}.")
        return value if isinstance(value, dict) else {}

    def is_known(self, key: str, name: object, valid: Iterable[str], what: str = "key") -> bool:
        if name not in (names := list(valid)):
            self.complain(key, f"unknown {what}. {suggest(name, names)}")
        return name in names

    def validate(self, model: type[Model], key: str, value: object) -> Model | None:
        given = self.mapping(key, value)
        known = {
            name: given[name]
            for name in given
            if self.is_known(f"{key}.{name}", name, model.model_fields)
        }
        try:
            return model.model_validate(known)
        except ValidationError as error:
            for name, message in explain(error):
                self.complain(f"{key}.{name}", message)
            return None


def explain(error: ValidationError) -> list[tuple[str, str]]:
    """Each field at fault, with pydantic's message in plain words."""
    explained = []
    for fault in error.errors():
        given, context = fault["input"], fault.get("ctx", {})
        if fault["type"] == "value_error":
            message = str(context["error"])
        elif fault["type"] == "missing":
            message = "is missing. Add it."
        elif fault["type"] == "literal_error":
            valid = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            message = f"{excerpt(given)} is not known. {suggest(given, valid)}"
        else:
            message = f"{fault['msg'].removeprefix('Input ')}, not {excerpt(given)}."
        if fault["type"] == "extra_forbidden":
            message = "unknown key. Remove it."
        explained.append(
            (".".join(part for part in fault["loc"] if isinstance(part, str)), message)
        )
    return explained


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def as_yaml(data: object) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.width = _Representer, 1000
    yaml.representer.sort_base_mapping_type_on_output = False  # steps and dimensions have an order
    yaml.dump(data, text)
    return text.getvalue()


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    document = parse_document(content, str(path))
    if not isinstance(document.data, dict):
        raise InputError(f"{path} needs `key: value` lines, and has {excerpt(document.data)}.")
    return document


def dict_document(data: dict[Any, Any], name: str) -> Document:
    """By way of YAML, so that it is checked as a file is."""
    return parse_document(as_yaml(data), name, has_lines=False)


def parse_document(content: bytes | str, name: str, has_lines: bool = True) -> Document:
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_BYTES:,} bytes. Is it the right file?")
    document = Document(name)
    try:
        _index_keys(YAML(typ="safe", pure=True).compose(content), document, has_lines)
        document.raise_problems()
        document.data = YAML(typ="safe", pure=True).load(content)  # YAML 1.2: 1e-5 is a number
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        where = f"{name}:{mark.line + 1}" if mark else name
        raise InputError(
            f"{where}: not valid YAML: {problem}. Use UTF-8, and indent with spaces."
        ) from error
    return document


def _index_keys(root: Node | None, document: Document, has_lines: bool) -> None:
    """Note each key's line, and refuse repeats and runaway aliases before anything is built."""
    waiting = [("", root)]
    for count, (prefix, node) in enumerate(waiting):
        if count > MAX_VALUES or len(waiting) > MAX_VALUES or prefix.count(".") > 50:
            raise InputError(f"{document.name} expands past {MAX_VALUES:,} values or 50 levels.")
        if isinstance(node, SequenceNode):
            waiting += [(f"{prefix}{index}.", item) for index, item in enumerate(node.value)]
        elif isinstance(node, MappingNode):
            for key_node, value in node.value:
                where = document.name + f":{key_node.start_mark.line + 1}" * has_lines
                if not isinstance(key_node, ScalarNode):
                    raise InputError(f"{where}: a key must be a plain name or number.")
                key = f"{prefix}{key_node.value}"
                # A dotted key and its nested spelling are the same key.
                if key in document.origins:
                    document.problems.append(
                        f"{where}: {key}: repeats {document.origins[key]}. Keep one of them."
                    )
                document.origins[key] = where
                waiting.append((f"{key}.", value))
