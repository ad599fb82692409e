"""Predictions for every row of a split, each made exactly once."""

import numpy as np
import torch

from mtmodel.data.tokens import TokenSplit
from mtmodel.model import MultiTaskModel
from mtmodel.workers import Worker

_TOKENS_IN_A_BATCH = 2048


@torch.no_grad()
def predict(model: MultiTaskModel, task: str, split: TokenSplit, worker: Worker) -> np.ndarray:
    """In the split's order; NaN where the model's output is not finite."""
    model.eval()
    found = []
    batches = _batches(split, model.config.max_length)
    # Workers share out whole batches, so that not even rounding depends on their number. Under
    # ZeRO-3 each pass needs all of them, so one that has run out makes a pass on no account.
    for first in range(0, len(batches), worker.size):
        is_mine = first + worker.rank < len(batches)
        rows = batches[first + worker.rank] if is_mine else batches[0][:1]
        worker.pulses += 1
        outputs = model({task: model.inputs(task, split, rows)})[task].cpu().double()
        values = model.head_of[task].loss.predict(outputs).double()
        if is_mine:
            found.append((rows, values.where(outputs.isfinite().all(dim=1), torch.nan).numpy()))
    predictions = np.full(len(split), np.nan)
    for part in worker.gather(found):
        for rows, batch_predictions in part:
            predictions[rows] = batch_predictions
    return predictions


def _batches(split: TokenSplit, max_length: int) -> list[np.ndarray]:
    """Rows of similar length, with about the same number of tokens in each batch."""
    texts = len(split.columns)
    lengths = np.minimum(split.row_lengths + 2 * texts, texts * max_length)
    order = np.argsort(lengths, kind="stable")
    batch_of_row = lengths[order].cumsum() // _TOKENS_IN_A_BATCH
    return np.split(order, np.flatnonzero(np.diff(batch_of_row)) + 1)
