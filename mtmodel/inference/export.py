"""A trained model as a folder that needs nothing else. docs/models.md describes the format."""

import dataclasses
import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter
from safetensors import SafetensorError

from mtmodel.common.errors import InputError, describe
from mtmodel.common.storage import Location
from mtmodel.config.plugins import Plugin
from mtmodel.config.resolved import TrialConfig
from mtmodel.config.settings import VARIANTS
from mtmodel.inference.layout import ENCODER_FILE, HEADS_FILE, SETTINGS_FILE
from mtmodel.inference.model_card import model_card
from mtmodel.nn.encoders.pretrained import Architecture
from mtmodel.nn.encoders.tokenizer import load_tokenizer
from mtmodel.tables.options import Column
from mtmodel.tasks.task import Task
from mtmodel.training.checkpoints import load_tensors, save_tensors
from mtmodel.training.model import MultiTaskModel

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

FORMAT_VERSION = 1
_PLUGINS = "plugins"
_ENCODER = "encoder."
_FINAL_NORM = "encoder.final_norm."  # of pre-norm minBERT; transformers has no name for it


@dataclass(frozen=True)
class Columns:
    """Where a task's files have what, and so where to look in new ones."""

    text: list[list[Column]]
    label: list[Column]
    id: Column | None
    label_separator: str | None
    width: int  # of the train file, by which a file with no header is known to be like it

    @staticmethod
    def of(task: Task) -> "Columns":
        spec = task.spec
        return Columns(
            spec.text, spec.label, spec.id, spec.label_separator, task.train.source.width
        )


@dataclass(frozen=True)
class Description:
    config: TrialConfig
    encoder: Architecture
    encoder_id: str  # a hash of the pre-trained checkpoint
    columns: dict[str, Columns]
    origin: dict[str, Any] = field(default_factory=dict)  # for people: the trial and its scores
    format_version: int = FORMAT_VERSION

    def to_json(self) -> bytes:
        return _DESCRIPTION.dump_json(self, indent=2)

    @staticmethod
    def read(file: Location) -> "Description":
        try:
            saved = json.loads(file.read_bytes())
            if saved["format_version"] > FORMAT_VERSION:
                raise InputError(f"{file} was written by a newer mtsweep. Upgrade mtsweep.")
            return _DESCRIPTION.validate_python(saved)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged. Export the model again.") from error


_DESCRIPTION = TypeAdapter(Description)


def save_tokenizer_and_plugins(
    folder: Location, tokenizer: "PreTrainedTokenizerFast", plugins: Sequence[Plugin]
) -> None:
    """What a model needs beside its weights and settings."""
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        for path in Path(scratch).iterdir():
            (folder / path.name).copy_from(path)
    for plugin in plugins:
        (folder / _PLUGINS / plugin.name).write_bytes(plugin.source)


def export_model(
    folder: Location, weights: Location, description: Description, encoder_files: Location
) -> None:
    """An earlier model in the folder stays whole until the new weights have found room.

    Its settings go first and the new ones come last, so they never describe other files.
    """
    settings, content = folder / SETTINGS_FILE, description.to_json()
    if settings.exists() and settings.read_bytes() == content:
        return
    tensors = load_tensors(weights)[0]
    encoder = {
        name.removeprefix(_ENCODER): tensors.pop(name)
        for name in list(tensors)
        if name.startswith(_ENCODER) and not name.startswith(_FINAL_NORM)
    }
    with (folder / ENCODER_FILE).writing() as path:
        named = description.encoder.to_checkpoint(encoder)
        save_tensors(named, Location.of(path), {"format": "pt"})
        for file in [settings, *folder.children()]:
            file.delete()
    save_tensors(tensors, folder / HEADS_FILE)
    for file in [*encoder_files.children(), *(encoder_files / _PLUGINS).children()]:
        if file.name != _PLUGINS:
            name = str(file).removeprefix(f"{encoder_files}/")
            (folder / name).write_bytes(file.read_bytes())
    # Without it, transformers cannot mistake pre-norm weights for a BERT's.
    if description.config.norm == "post":
        config = json.dumps(description.encoder.checkpoint_config(), indent=2)
        (folder / "config.json").write_bytes(config.encode())
    (folder / "README.md").write_bytes(model_card(description).encode())
    settings.write_bytes(content)


def load_model(
    folder: Location, precision: str | None = None
) -> tuple[MultiTaskModel, "PreTrainedTokenizerFast", Description]:
    description = Description.read(folder / SETTINGS_FILE)
    _require_variants(description.config, folder)
    config = description.config
    config = dataclasses.replace(config, precision=precision or config.precision)
    model = MultiTaskModel(config, description.encoder)
    try:
        encoder = description.encoder.from_checkpoint(load_tensors(folder / ENCODER_FILE)[0])
        named = {_ENCODER + name: tensor for name, tensor in encoder.items()}
        model.load_state_dict(named | load_tensors(folder / HEADS_FILE)[0])
    except (FileNotFoundError, SafetensorError, RuntimeError) as error:
        raise InputError(
            f"{folder} is not whole ({describe(error)}). Copy or export it again."
        ) from error
    with tempfile.TemporaryDirectory() as scratch:  # the folder may lie on S3
        for file in folder.children():
            if file.name.endswith((".json", ".txt", ".model")):
                (Path(scratch) / file.name).write_bytes(file.read_bytes())
        return model.eval(), load_tokenizer(Path(scratch), str(folder)), description


def _require_variants(config: TrialConfig, folder: Location) -> None:
    """Code that comes with a model runs only when the user names it."""
    for task in config.tasks.values():
        for key, known in VARIANTS.items():
            if (name := vars(task).get(key)) is not None and name not in known:
                files = " ".join(f"--plugin {file}" for file in (folder / _PLUGINS).children())
                raise InputError(
                    f"this model has '{name}' from a plug-in. If you trust its code, add {files}."
                )
