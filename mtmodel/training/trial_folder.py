"""The files of one trial, and its dev predictions. Importing this does not import torch."""

import io
import re
import zipfile
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from mtmodel.common.errors import DamagedFile
from mtmodel.common.storage import Location
from mtmodel.tasks.kind import Predictions

_CONFIDENCE = ".confidence"  # no task has a dot in its name
_CERTAIN = 2**16 - 1  # a probability of 1, as it is stored
FITTED = re.compile(r"heads\.\d+\.(calibration|thresholds)\.\w+")  # buffers, on the dev rows
_OWN_FILE = re.compile(
    r"settings\.json|(progress|epoch-\d+(\.training)?)\.safetensors"
    r"|epoch-\d+\.(dev|probabilities)\.npz"
)


@dataclass(frozen=True)
class TrialFolder:
    folder: Location

    @property
    def settings_file(self) -> Location:
        return self.folder / "settings.json"

    @property
    def progress_file(self) -> Location:
        """The whole state, from within an epoch."""
        return self.folder / "progress.safetensors"

    def weights_file(self, epoch: int) -> Location:
        return self.folder / f"epoch-{epoch}.safetensors"

    def training_file(self, epoch: int) -> Location:
        """The optimizer's and the balancer's state, which only resuming needs."""
        return self.folder / f"epoch-{epoch}.training.safetensors"

    def predictions_file(self, epoch: int) -> Location:
        return self.folder / f"epoch-{epoch}.dev.npz"

    def probabilities_file(self, epoch: int) -> Location:
        """Apart from the predictions, which are far smaller and are kept for more epochs."""
        return self.folder / f"epoch-{epoch}.probabilities.npz"

    def save_predictions(
        self,
        epoch: int,
        predictions: Mapping[str, Predictions],
        fitted: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        arrays = {f"{task}.values": each.values for task, each in predictions.items()}
        for task, each in predictions.items():
            if each.confidence is not None:
                arrays[task + _CONFIDENCE] = each.confidence
        save_arrays(self.predictions_file(epoch), arrays)
        shares = {
            f"{task}.probabilities": (_CERTAIN * each.probabilities).round().astype(np.uint16)
            for task, each in predictions.items()
            if each.probabilities is not None
        }
        if shares or fitted:
            save_arrays(self.probabilities_file(epoch), {**shares, **(fitted or {})})

    def fitted(self, epoch: int) -> dict[str, np.ndarray]:
        """Under folds, the heads' calibration and thresholds, which outlive the epoch's weights."""
        file = self.probabilities_file(epoch)
        arrays = load_arrays(file) if file.exists() else {}
        return {name: each for name, each in arrays.items() if FITTED.fullmatch(name)}

    def probabilities(self, epoch: int, task: str) -> np.ndarray | None:
        """None for a task without classes, and in run folder format 1."""
        if not self.probabilities_file(epoch).exists():
            return None
        shares = load_arrays(self.probabilities_file(epoch)).get(f"{task}.probabilities")
        return None if shares is None else shares / _CERTAIN

    def predictions(self, epoch: int) -> dict[str, Predictions]:
        arrays = load_arrays(self.predictions_file(epoch))
        tasks = dict.fromkeys(name.partition(".")[0] for name in arrays)
        return {
            task: Predictions(arrays[f"{task}.values"], arrays.get(task + _CONFIDENCE))
            for task in tasks
        }

    def own_files(self) -> list[Location]:
        """Any others are the user's."""
        return [file for file in self.folder.children() if _OWN_FILE.fullmatch(file.name)]

    def keep_only(self, files: Collection[Location]) -> None:
        for file in self.own_files():
            if file not in files:
                file.delete()

    def delete(self) -> None:
        self.keep_only(())
        self.folder.delete_if_empty()


def save_arrays(file: Location, arrays: Mapping[str, np.ndarray]) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **arrays)
    file.write_bytes(content.getvalue())


def load_arrays(file: Location) -> dict[str, np.ndarray]:
    try:
        return dict(np.load(io.BytesIO(file.read_bytes()), allow_pickle=False))
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise DamagedFile(file) from error
