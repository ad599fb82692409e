"""An exported model's settings.json. docs/models.md describes the format."""

import json
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from mtmodel.common.errors import DamagedFile, InputError
from mtmodel.common.storage import Location
from mtmodel.config.resolved import TrialConfig
from mtmodel.inference.standing import Standing
from mtmodel.nn.encoders.architecture import Architecture
from mtmodel.tables.options import Column
from mtmodel.tables.words import SPACED
from mtmodel.tasks.rows import RowKey
from mtmodel.tasks.task import Task

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Columns:
    """Where a task's files have what, and so where to look in new ones."""

    text: list[list[Column]]
    label: list[Column]
    id: Column | None
    label_separator: str | None
    width: int  # of the train file, by which a file with no header is known to be like it
    skip_labels: list[str] = field(default_factory=list)
    group: Column | None = None  # if the task's metric needs it
    tag_names: list[str] | None = None
    is_spaced: bool = False  # a cell of text has its words parted by spaces already

    @staticmethod
    def of(task: Task) -> "Columns":
        spec, width = task.spec, task.train.source.width
        labels = spec.label, spec.id, spec.label_separator, width, spec.skip_labels
        group, is_spaced = RowKey.for_scoring(spec).group, SPACED in task.train.source.dialect
        return Columns(spec.text, *labels, group, spec.tag_names, is_spaced)


@dataclass(frozen=True)
class Calibrated:
    """For people: what a task's head holds beside its weights."""

    rows: int  # that the calibration was fitted on, or a tagger's words; 0 if there is none
    thresholds: dict[str, float]


@dataclass(frozen=True)
class Refit:
    """Of a model that was trained again, on its trial's train and dev rows together."""

    rows: dict[str, int]  # that each task trained on
    dev_hashes: list[str]  # of the dev splits, which can no longer score it
    standing: Standing = field(default_factory=Standing)  # its own test scores
    note: str = "The scores in `origin` and `standing` are the trial's, from before the refit."


@dataclass(frozen=True)
class Description:
    config: TrialConfig
    encoder: Architecture
    encoder_id: str  # a hash of the pre-trained checkpoint
    columns: dict[str, Columns]
    origin: dict[str, Any] = field(default_factory=dict)  # for people: the trial and its scores
    standing: Standing = field(default_factory=Standing)  # beside those scores; set on export
    calibration: dict[str, Calibrated] = field(default_factory=dict)  # by task; set on export
    refit: Refit | None = None
    format_version: int = FORMAT_VERSION

    def to_json(self) -> bytes:
        return _DESCRIPTION.dump_json(self, indent=2)

    @staticmethod
    def read(file: Location) -> "Description":
        try:
            saved = json.loads(file.read_bytes())
            if saved["format_version"] > FORMAT_VERSION:
                raise InputError(f"{file} was written by a newer mtsweep. Upgrade mtsweep.")
            if saved["format_version"] == 1:
                _upgrade_format_1(saved)
            return _DESCRIPTION.validate_python(saved)
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise DamagedFile(file) from error


_DESCRIPTION = TypeAdapter(Description)


def _upgrade_format_1(saved: dict[str, Any]) -> None:
    """It did not name a task's kind."""
    for task in saved["config"]["tasks"].values():
        single = "classification" if task["labels"]["classes"] else "regression"
        task["kind"] = "multilabel" if task["labels"]["is_multilabel"] else single
    saved["format_version"] = 2
