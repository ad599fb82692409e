"""The keys that say which file to read, and how."""

from typing import Annotated, Any, Literal

import webencodings
from pydantic import BaseModel, ConfigDict, Field, field_validator

Column = str | int  # a name in the header, or a position from 0
# What a task's texts are: cells of a table, lists of words, or also the lines of a plain file.
Layout = Literal["rows", "words", "lines"]
SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}


class Reading(BaseModel):
    """The keys that settle how a file is read, where the file itself does not."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    encoding: str = "utf-8"
    separator: str | None = None
    quoting: Literal["csv", "none"] | None = None
    skip_lines: Annotated[int, Field(ge=0)] | None = None
    sheet: str | None = None

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, value: str) -> str:
        found = webencodings.lookup(value)
        if found is None or found.name in ("replacement", "x-user-defined"):  # no real encodings
            raise ValueError(
                "is not known. Use a name as on the web, such as utf-8 (with a byte-order mark "
                "too), utf-16, windows-1252, latin1 or shift_jis."
            )
        return value

    @field_validator("sheet", mode="before")
    @classmethod
    def _as_title(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value

    @field_validator("separator")
    @classmethod
    def _as_character(cls, value: str | None) -> str | None:
        value = value and SEPARATORS.get(value.replace("\\t", "tab"), value)
        if value is not None and (len(value) != 1 or value in '"\r\n'):
            raise ValueError(f"is one character, or one of {', '.join(SEPARATORS)}.")
        return value


class DataFile(Reading):
    file: Annotated[str, Field(min_length=1)]
