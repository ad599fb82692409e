"""What a format decides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mtmodel.inference.formats.source import Source


class Format:
    needs: ClassVar[Sequence[str]] = ()  # modules of the `exports` extra

    def limitation(self, source: Source) -> str | None:
        """The setting that it cannot express, and why."""
        return None

    def write(self, source: Source, folder: Path) -> None:
        raise NotImplementedError

    def outputs(self, source: Source, folder: Path, rows: Sequence[Any]) -> np.ndarray:
        """[rows or read tokens, outputs], from the folder as its own library loads it."""
        raise NotImplementedError
