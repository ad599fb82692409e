"""Writes a task in a format: in a scratch folder first, where it is checked."""

import importlib.util
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from transformers.utils import logging as transformers_logging

from mtmodel.common.errors import InputError, describe
from mtmodel.common.storage import Location
from mtmodel.inference.formats.check import TOLERANCE, Agreement, agreement, check_rows
from mtmodel.inference.formats.format import Format
from mtmodel.inference.formats.int8 import Int8Scores, quantise
from mtmodel.inference.formats.onnx_folder import Onnx
from mtmodel.inference.formats.sentence_transformers_folder import SentenceTransformers
from mtmodel.inference.formats.source import Source
from mtmodel.inference.formats.transformers_folder import Transformers

FORMATS: dict[str, Format] = {
    "transformers": Transformers(),
    "sentence-transformers": SentenceTransformers(),
    "onnx": Onnx(),
}


@dataclass(frozen=True)
class Converted:
    agreement: Agreement  # in fp32
    int8: Int8Scores | None


def convert(source: Source, name: str, target: Location, is_int8: bool = False) -> Converted:
    chosen = FORMATS[name]
    if limitation := chosen.limitation(source):
        raise InputError(
            f"{name} cannot express {source.task}, which has {limitation}.{_others(source, name)}"
        )
    if not all(map(importlib.util.find_spec, chosen.needs)):
        raise InputError("this needs mtsweep's exports extra: pip install '.[exports]'.")
    is_refit = source.predictor.description.refit is not None  # no held-out rows are left
    if is_int8 and not (is_refit or (source.dev and source.config.metric)):
        raise InputError(
            f"--int8 changes the predictions, so it needs dev rows to score {source.task} on. "
            "Name a run folder that has them, or remove --int8."
        )
    with tempfile.TemporaryDirectory() as scratch, _quiet():
        folder, rows = Path(scratch), check_rows(source)
        try:
            chosen.write(source, folder)
            found = agreement(source, rows, chosen.outputs(source, folder, rows))
            if not found.difference <= TOLERANCE:
                raise ValueError(f"its outputs differ from predict's by {found.difference:.2g}")
            scores = quantise(source, folder) if is_int8 else None
        except OSError:
            raise
        except Exception as error:  # a plug-in or an encoder may do what the format cannot
            raise InputError(
                f"{source.task} does not convert to {name} ({describe(error.__cause__ or error)}), "
                f"so nothing was written.{_others(source, name)}"
            ) from error
        _publish(folder, target)
    return Converted(found, scores)


def _others(source: Source, refused: str) -> str:
    names = [name for name, each in FORMATS.items() if not each.limitation(source)]
    options = " or ".join(f"--format {name}" for name in names if name != refused)
    return f" Use {options}." if options else " mtsweep itself can still run it."


def _publish(folder: Path, target: Location) -> None:
    """config.json goes last, as no library loads a folder without it."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    was_there = target.exists()
    try:
        for path in sorted(files, key=lambda path: path == folder / "config.json"):
            (target / path.relative_to(folder).as_posix()).copy_from(path)
    except BaseException:
        for path in folder.iterdir():
            (target / path.name).delete()
        if not was_there:
            target.delete_if_empty()
        raise


@contextmanager
def _quiet() -> Iterator[None]:
    """The libraries' advice is for those who call them, and the check says whether all is well."""
    had_bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        if had_bars:
            transformers_logging.enable_progress_bar()
