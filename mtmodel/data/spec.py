"""One task of a task set, as the user describes it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

Column = str | int
Kind = Literal["classification", "regression"]


class TaskSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    kind: Kind
    text: list[list[Column]]  # one or two texts, each joined from its columns
    label: Column
    train: str
    dev: str

    @field_validator("text", mode="before")
    @classmethod
    def _as_lists_of_columns(cls, value: Any) -> list[list[Column]]:
        texts = [_as_list(text) for text in _as_list(value)]
        if len(texts) not in (1, 2) or not all(texts):
            raise ValueError(
                "takes one column, or two for a pair. [[a, b]] joins columns into one text."
            )
        return [[_check_column(column) for column in text] for text in texts]

    @field_validator("label", mode="before")
    @classmethod
    def _as_column(cls, value: Any, info: Any) -> Column:
        text_columns = [column for text in info.data.get("text", []) for column in text]
        if _check_column(value) in text_columns:
            raise ValueError("is also a text column, which would give the answer away.")
        if any(type(column) is not type(value) for column in text_columns):
            raise ValueError("name all columns, or number all of them in a file with no header.")
        return value

    @property
    def columns(self) -> list[Column]:
        """Every column that is read, the label last."""
        return [*(column for text in self.text for column in text), self.label]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _check_column(value: Any) -> Column:
    if type(value) is str or (type(value) is int and value >= 0):
        return value
    raise ValueError("a column is a name, or a number from 0.")
