"""A head's outputs for every row of a split, each made exactly once."""

import numpy as np
import torch
from torch import Tensor

from mtmodel.distributed import Worker
from mtmodel.tasks.tokens import TokenSplit
from mtmodel.training.features import Features, features_of
from mtmodel.training.model import MultiTaskModel

_OUTPUTS_ENCODED_TOGETHER = 2**15  # their vectors are in memory at once
_ROWS_IN_A_HEAD = 2**12


def outputs_of(model: MultiTaskModel, task: str, split: TokenSplit, worker: Worker) -> Tensor:
    """[rows or read tokens, outputs] in the split's order, in float64 on the CPU."""
    counts = split.output_counts
    if not counts.any():
        return torch.zeros(0, max(model.head_of[task].loss.outputs, 1), dtype=torch.float64)
    runs = (counts.cumsum() - 1)[counts > 0] // _OUTPUTS_ENCODED_TOGETHER
    return torch.cat(
        [
            outputs_from(model, task, features_of(model, task, split, worker, rows=rows))
            for rows in np.split(np.flatnonzero(counts), np.flatnonzero(np.diff(runs)) + 1)
        ]
    )


@torch.no_grad()
def outputs_from(model: MultiTaskModel, task: str, features: Features) -> Tensor:
    model.stop_dropout()
    outputs = [
        model.head_of[task](features.of(rows).to(model.device))
        for rows in _runs(features.places.shape[-1], _ROWS_IN_A_HEAD)
    ]
    return torch.cat(outputs).cpu().double()


def _runs(count: int, most: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(most, count, most))
