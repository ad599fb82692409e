"""A trained model as a folder that needs nothing else. docs/models.md describes the format."""

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from mtmodel.common.errors import DamagedFile, InputError, describe
from mtmodel.common.storage import Location
from mtmodel.config.plugins import Plugin
from mtmodel.config.resolved import TrialConfig
from mtmodel.config.settings import VARIANTS
from mtmodel.inference.description import Calibrated, Description
from mtmodel.inference.layout import ENCODER_FILE, HEADS_FILE, SETTINGS_FILE
from mtmodel.inference.model_files import (
    PLUGINS,
    clear_earlier_model,
    require_whole_tokenizer,
    small_files,
    write_small_files,
)
from mtmodel.nn.encoders.pretrained import Weights
from mtmodel.nn.encoders.tokenizer import load_tokenizer
from mtmodel.nn.heads import HeadConfig
from mtmodel.nn.lora import is_adapter, merge_adapters
from mtmodel.tasks.thresholds import PLAIN
from mtmodel.training.checkpoints import is_whole, load_tensors, save_tensors
from mtmodel.training.model import MultiTaskModel

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_ENCODER = "encoder."
_FINAL_NORM = "encoder.final_norm."  # of pre-norm minBERT; transformers has no name for it


def save_tokenizer_and_plugins(
    folder: Location, tokenizer: "PreTrainedTokenizerFast", plugins: Sequence[Plugin]
) -> None:
    """What a model needs beside its weights and settings."""
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        for path in Path(scratch).iterdir():
            (folder / path.name).copy_from(path)
    for plugin in plugins:
        (folder / PLUGINS / plugin.name).write_bytes(plugin.source)


def save_base_weights(file: Location, weights: Weights) -> None:
    """What the adapters of a LoRA trial are merged into."""
    if not is_whole(file):
        save_tensors({name: torch.from_numpy(array) for name, array in weights.items()}, file)


def export_model(
    folder: Location,
    weights: Location,
    description: Description,
    encoder_files: Location,
    base_weights: Location,
    replaced: Mapping[str, Tensor] | None = None,
) -> None:
    """An earlier model in the folder stays whole until the new weights are on disk.

    The old settings are deleted first and the new ones written last, so they always fit.
    """
    alpha = description.config.lora_alpha
    merged = dataclasses.replace(description.config, lora_rank=0, lora_alpha=0.0)
    description = dataclasses.replace(description, config=merged)
    settings, earlier = folder / SETTINGS_FILE, b""
    with suppress(InputError):  # if it is this model, the trial's weights need not be read
        known = Description.read(settings).calibration
        description = dataclasses.replace(description, calibration=known)
        earlier = settings.read_bytes()
    is_written = earlier == description.to_json() and has_whole_weights(folder)
    if not is_written:
        tensors = {**load_tensors(weights)[0], **(replaced or {})}
        description = dataclasses.replace(description, calibration=_calibration(merged, tensors))
    files, is_same_model = small_files(description, encoder_files), earlier == description.to_json()
    if not is_written:
        encoder = {
            name.removeprefix(_ENCODER): tensors.pop(name)
            for name in list(tensors)
            if name.startswith(_ENCODER) and not name.startswith(_FINAL_NORM)
        }
        if any(map(is_adapter, encoder)):
            if not base_weights.exists():
                raise DamagedFile(base_weights)
            encoder = merge_adapters(load_tensors(base_weights)[0] | encoder, alpha)
        with (folder / ENCODER_FILE).writing() as path:
            named = description.encoder.to_checkpoint(encoder)
            save_tensors(named, Location.of(path), {"format": "pt"})
            if not is_same_model:
                clear_earlier_model(folder, encoder_files, files)
        save_tensors(tensors, folder / HEADS_FILE)
    write_small_files(folder, files)
    if not is_same_model:
        settings.write_bytes(description.to_json())


def _calibration(config: TrialConfig, tensors: Mapping[str, Tensor]) -> dict[str, Calibrated]:
    """From the saved buffers, as a plug-in's head cannot be built without running its code."""
    found = {}
    for at, (name, task) in enumerate(config.tasks.items()):
        labels, rows = task.labels, int(tensors.get(f"heads.{at}.calibration.rows", 0))
        thresholds = {}
        if (fitted := tensors.get(f"heads.{at}.thresholds.values")) is not None:
            thresholds = labels.by_label(fitted.tolist())
        elif isinstance(labels.threshold, float) or labels.is_multilabel:
            count = len(labels.classes) if labels.is_multilabel else 1
            thresholds = labels.by_label([float(labels.threshold or PLAIN)] * count)
        if rows or labels.threshold:
            found[name] = Calibrated(rows, thresholds)
    return found


def has_whole_weights(folder: Location) -> bool:
    return is_whole(folder / ENCODER_FILE) and is_whole(folder / HEADS_FILE)


def exported_weights(folder: Location, description: Description) -> dict[str, Tensor]:
    """Under the names that they have in a trial."""
    for file in (folder / ENCODER_FILE, folder / HEADS_FILE):
        if not file.exists():
            raise DamagedFile(file)
    encoder = description.encoder.from_checkpoint(load_tensors(folder / ENCODER_FILE)[0])
    named = {_ENCODER + name: tensor for name, tensor in encoder.items()}
    return named | load_tensors(folder / HEADS_FILE)[0]


def load_model(
    folder: Location, precision: str | None = None
) -> tuple[MultiTaskModel, "PreTrainedTokenizerFast", Description]:
    description = Description.read(folder / SETTINGS_FILE)
    _require_variants(description.config, folder)
    config = description.config
    config = dataclasses.replace(config, precision=precision or config.precision)
    model = MultiTaskModel(config, description.encoder)
    try:
        model.load_state_dict(exported_weights(folder, description))
    except RuntimeError as error:
        raise InputError(
            f"{folder} is not whole ({describe(error)}). Copy or export it again."
        ) from error
    require_whole_tokenizer(folder)
    with tempfile.TemporaryDirectory() as scratch:  # the folder may lie on S3
        for file in folder.children():
            if file.name.endswith((".json", ".txt", ".model")):
                (Path(scratch) / file.name).write_bytes(file.read_bytes())
        return model.eval(), load_tokenizer(Path(scratch), str(folder)), description


def _require_variants(config: TrialConfig, folder: Location) -> None:
    """Code that comes with a model runs only when the user names it."""
    # A missing optimizer or balancer does not matter to predictions.
    for key, name in config.variants_used():
        if key in HeadConfig.__annotations__ and name not in VARIANTS[key]:
            files = " ".join(f"--plugin {file}" for file in (folder / PLUGINS).children())
            raise InputError(
                f"this model has '{name}' from a plug-in. If you trust its code, add {files}."
            )
