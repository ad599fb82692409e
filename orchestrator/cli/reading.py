"""A task's reading keys, as options of a command."""

import argparse
from typing import Any

from pydantic import ValidationError

from mtmodel.common.errors import InputError
from mtmodel.tables.options import Reading
from orchestrator.spec.document import explain


def reading_keys(options: argparse.Namespace) -> dict[str, Any]:
    given = {key: vars(options)[key] for key in Reading.model_fields}
    given = {key: value for key, value in given.items() if value is not None}
    try:
        Reading(**given)
    except ValidationError as error:
        key, message = explain(error)[0]
        raise InputError(f"--{key.replace('_', '-')}: {message}") from error
    return given
