"""A task's keys as users write them. spec.py checks them against the task's kind."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from mtmodel.tables.cells import class_key
from mtmodel.tables.options import Column, DataFile, Reading

Probability = Annotated[float, Field(gt=0, lt=1)]


class SplitFile(DataFile):
    """A file, a folder or a glob, and which of its rows to take."""

    where: dict[Column, list[str]] = Field(default_factory=dict)

    @field_validator("where", mode="before")
    @classmethod
    def _as_values(cls, value: Any) -> dict[Column, list[str]]:
        if not isinstance(value, dict) or [] in value.values():
            raise ValueError("gives a column its value or values, such as {split: train}.")
        return {_check_column(column, column): _as_cells(own) for column, own in value.items()}


def selection_key(value: str) -> str:
    """Under `where`, Train is train and 1.0 is 1."""
    return class_key(value).casefold()


def as_threshold(value: Any) -> Any:
    if value not in (None, "auto") and not (isinstance(value, float) and 0 < value < 1):
        raise ValueError("is `auto`, or a probability between 0 and 1, such as 0.3.")
    return value


def as_class_weights(value: Any) -> Any:
    """None for no weights."""
    if value in (None, "none", "balanced"):
        return None if value == "none" else value
    weights: Any = value.values() if isinstance(value, dict) else [None]
    if not all(type(each) in (int, float) and 0 < each < 1e9 for each in weights):
        raise ValueError("is `balanced`, `none`, or weights above 0 such as {spam: 5, ham: 1}.")
    return {str(label): float(weight) for label, weight in value.items()}


class TaskKeys(Reading):
    kind: str
    text: list[list[Column]]  # one or two texts, each joined from its columns
    label: list[Column] = Field(default_factory=list, validate_default=True)
    train: list[SplitFile]
    dev: list[SplitFile] | None = None
    test: list[SplitFile] | None = None
    id: Column | None = None
    group: Column | None = None
    dev_share: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    overlap: Literal["drop", "keep"] | None = None
    metric: str | None = None
    skip_labels: list[str] = Field(default_factory=list)
    positive: str | None = None
    threshold: Annotated[Literal["auto"] | Probability | None, BeforeValidator(as_threshold)] = None
    class_weights: Annotated[
        Literal["balanced", "none"] | dict[str, float] | None, BeforeValidator(as_class_weights)
    ] = None
    decimal: Literal[".", ","] | None = None
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    tag_names: Annotated[list[str], Field(min_length=1)] | None = None

    @field_validator("text", mode="before")
    @classmethod
    def _as_lists_of_columns(cls, value: Any) -> list[list[Column]]:
        texts = [_as_list(text) for text in _as_list(value)]
        if len(texts) not in (1, 2) or not all(texts):
            raise ValueError(
                "takes one column, or two for a pair. [[a, b]] joins columns into one text."
            )
        return [[_check_column(column, texts[0][0]) for column in text] for text in texts]

    @field_validator("label", mode="before")
    @classmethod
    def _as_columns(cls, value: Any, info: ValidationInfo) -> list[Column]:
        columns = [] if value is None else _as_list(value)
        texts = [column for text in info.data.get("text", []) for column in text]
        if {str(each).casefold() for each in columns} & {str(each).casefold() for each in texts}:
            raise ValueError("is also a text column, which would give the answer away.")
        return [_check_column(column, [*texts, column][0]) for column in columns]

    @field_validator("id", "group", mode="before")
    @classmethod
    def _as_column(cls, value: Any, info: ValidationInfo) -> Column | None:
        first = info.data["text"][0][0] if "text" in info.data else value
        return None if value is None else _check_column(value, first)

    @field_validator("train", "dev", "test", mode="before")
    @classmethod
    def _as_files(cls, value: Any, info: ValidationInfo) -> list[dict[str, Any]] | None:
        """The task's reading keys hold for each of its files, unless the file has its own."""
        if value is None and info.field_name != "train":
            return None
        shared = {key: info.data[key] for key in Reading.model_fields if key in info.data}
        files: list[dict[str, Any]] = []
        for given in _as_list(value) or [None]:
            if not isinstance(given, str | dict):
                raise ValueError(
                    "takes a file, a folder, a glob, such as {file: a.xlsx, sheet: train}, or a "
                    "list of them."
                )
            file = shared | ({"file": given} if isinstance(given, str) else given)
            if isinstance(where := file.get("where"), dict) and "text" in info.data:
                for column in where:
                    _check_column(column, info.data["text"][0][0])
            names = _as_list(file.get("file") or "")
            files += [file | {"file": name} for name in names] if "file" in file else [file]
        return files

    @field_validator("skip_labels", mode="before")
    @classmethod
    def _as_labels(cls, value: Any) -> list[str]:
        return [] if value is None else _as_cells(value)

    @field_validator("dev_share")
    @classmethod
    def _has_an_effect(cls, value: float, info: ValidationInfo) -> float:
        if info.data.get("dev"):
            raise ValueError("has no effect, as the task has a dev file. Remove one of them.")
        return value

    @field_validator("positive", mode="before")
    @classmethod
    def _as_label(cls, value: Any) -> Any:
        return str(value) if isinstance(value, int | float) else value

    @property
    def text_columns(self) -> list[Column]:
        return [column for text in self.text for column in text]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_cells(value: Any) -> list[str]:
    if not all(isinstance(each, str | int | float) for each in _as_list(value)):
        raise ValueError("takes a value as the file spells it, or a list of them.")
    return [str(each) for each in _as_list(value)]


def _check_column(value: Any, first: Any) -> Column:
    if type(value) is not str and (type(value) is not int or value < 0):
        raise ValueError("a column is a name, or a number from 0.")
    if type(value) is not type(first):
        raise ValueError("name all columns, or number all of them in a file with no header.")
    return value
