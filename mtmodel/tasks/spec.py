"""One task of a task set, checked against what its kind accepts."""

from typing import Any

from pydantic import ValidationInfo, field_validator, model_validator

from mtmodel.tasks.keys import TaskKeys
from mtmodel.tasks.kind import Kind
from mtmodel.tasks.kinds import KINDS


class TaskSpec(TaskKeys):
    @model_validator(mode="before")
    @classmethod
    def _with_the_kinds_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not (kind := KINDS.get(str(given.get("kind")))):
            return given
        defaults = kind.default_keys(given).items()
        return given | {key: value for key, value in defaults if given.get(key) is None}

    @field_validator("kind")
    @classmethod
    def _is_a_kind(cls, value: str) -> str:
        return KINDS.check(value)

    @field_validator("text")
    @classmethod
    def _has_the_kinds_texts(cls, value: list[list[Any]], info: ValidationInfo) -> list[list[Any]]:
        if kind := _kind_in(info):
            is_joined = kind.layout == "words" and len(value[0]) > 1
            if is_joined or len(value) not in kind.texts:
                wanted = "one column" if kind.texts[0] == 1 else "two columns: [query, candidate]"
                raise ValueError(
                    f"does not suit `kind: {info.data['kind']}`, which takes {wanted}."
                )
        return value

    @field_validator("label")
    @classmethod
    def _has_the_kinds_columns(cls, value: list[Any], info: ValidationInfo) -> list[Any]:
        if (kind := _kind_in(info)) and len(value) not in kind.label_columns:
            if not value:
                hint = ", with a 1 in each row of relevant pairs" * kind.scores_groups
                raise ValueError(f"is missing. Add it{hint}.")
            raise ValueError(
                f"has too many columns: `kind: {info.data['kind']}` takes {kind.label_columns[-1]}."
            )
        return value

    @field_validator("*")
    @classmethod
    def _is_for_this_kind(cls, value: Any, info: ValidationInfo) -> Any:
        owners = [name for name, kind in KINDS.items() if info.field_name in kind.keys]
        if owners and value is not None and info.data.get("kind", owners[0]) not in owners:
            raise ValueError(f"is only for {' and '.join(owners)}. Remove it.")
        return value

    @field_validator("metric")
    @classmethod
    def _suits_the_kind(cls, value: str | None, info: ValidationInfo) -> str | None:
        if (kind := _kind_in(info)) and value and value not in kind.metrics:
            names = ", ".join(kind.metrics)
            raise ValueError(f"does not suit {info.data['kind']}. Use {names}.")
        return value

    @property
    def metric_name(self) -> str:
        return self.metric or next(iter(KINDS[self.kind].metrics))


def _kind_in(info: ValidationInfo) -> Kind | None:
    return KINDS.get(info.data.get("kind", ""))
