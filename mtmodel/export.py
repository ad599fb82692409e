"""A trained model as a folder that needs nothing else."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter
from safetensors.torch import load_file

from mtmodel.config import TrialConfig
from mtmodel.encoder.minbert import BertShape
from mtmodel.encoder.pretrained import Pretrained, load_tokenizer
from mtmodel.errors import InputError
from mtmodel.model import MultiTaskModel
from mtmodel.storage import Location

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

FORMAT_VERSION = 1
_SETTINGS_FILE = "settings.json"
_WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class _Description:
    format_version: int
    origin: dict[str, Any]  # for people: the trial, its epoch and its scores
    config: TrialConfig
    encoder: BertShape


def export_model(
    folder: Location,
    weights: Location,
    config: TrialConfig,
    encoder: Pretrained,
    origin: dict[str, Any],
) -> None:
    """The settings go first and come back last, so they never describe another model's files."""
    settings = folder / _SETTINGS_FILE
    description = _Description(FORMAT_VERSION, origin, config, encoder.shape)
    content = TypeAdapter(_Description).dump_json(description, indent=2)
    if settings.exists() and settings.read_bytes() == content:
        return
    if not weights.exists():
        raise FileNotFoundError(weights)
    settings.delete()
    with weights.reading() as path:
        (folder / _WEIGHTS_FILE).copy_from(path)
    with tempfile.TemporaryDirectory() as scratch:
        encoder.tokenizer.save_pretrained(scratch)
        for path in Path(scratch).iterdir():
            (folder / path.name).copy_from(path)
    settings.write_bytes(content)


def load_model(folder: Path) -> tuple[MultiTaskModel, "PreTrainedTokenizerFast"]:
    saved = json.loads((folder / _SETTINGS_FILE).read_bytes())
    if saved["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer mtsweep. Upgrade mtsweep to load it.")
    description = TypeAdapter(_Description).validate_python(saved)
    model = MultiTaskModel(description.config, description.encoder)
    model.load_state_dict(load_file(folder / _WEIGHTS_FILE))
    return model.eval(), load_tokenizer(folder, str(folder))
