"""A trained model as a folder that needs nothing else."""

import json
import shutil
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
    folder: Path, weights: Path, config: TrialConfig, encoder: Pretrained, origin: dict[str, Any]
) -> None:
    folder.mkdir(parents=True)
    shutil.copyfile(weights, folder / _WEIGHTS_FILE)
    encoder.tokenizer.save_pretrained(folder)
    description = _Description(FORMAT_VERSION, origin, config, encoder.shape)
    (folder / _SETTINGS_FILE).write_bytes(TypeAdapter(_Description).dump_json(description, indent=2))


def load_model(folder: Path) -> tuple[MultiTaskModel, "PreTrainedTokenizerFast"]:
    saved = json.loads((folder / _SETTINGS_FILE).read_bytes())
    if saved["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer mtsweep. Upgrade mtsweep to load it.")
    description = TypeAdapter(_Description).validate_python(saved)
    model = MultiTaskModel(description.config, description.encoder)
    model.load_state_dict(load_file(folder / _WEIGHTS_FILE))
    return model.eval(), load_tokenizer(folder, str(folder))
