"""A head's outputs for every row of a split, each made exactly once."""

import numpy as np
import torch
from torch import Tensor

from mtmodel.data.tokens import TokenSplit
from mtmodel.losses import Loss
from mtmodel.model import MultiTaskModel
from mtmodel.trial_folder import Predictions
from mtmodel.workers import Worker

_TOKENS_IN_A_BATCH = 2048


@torch.no_grad()
def outputs_of(model: MultiTaskModel, task: str, split: TokenSplit, worker: Worker) -> Tensor:
    """[rows, outputs] in the split's order, in float64 on the CPU."""
    model.eval()
    found = []
    batches = _batches(split, model.config.max_length)
    # Workers share out whole batches, so that not even rounding depends on their number. Under
    # ZeRO-3 each pass needs all of them, so one that has run out makes a pass on no account.
    for first in range(0, len(batches), worker.size):
        is_mine = first + worker.rank < len(batches)
        rows = batches[first + worker.rank] if is_mine else batches[0][:1]
        worker.pulses += 1
        outputs = model({task: model.inputs(task, split, rows)})[task].cpu()
        if is_mine:
            found.append((rows, outputs.numpy()))
    whole = np.full((len(split), outputs.shape[1]), np.nan)
    for part in worker.gather(found):
        for rows, batch_outputs in part:
            whole[rows] = batch_outputs
    return torch.from_numpy(whole)


def decide(loss: Loss, outputs: Tensor) -> Predictions:
    values, labels = loss.predict(outputs).numpy(), loss.labels
    if labels.is_regression:
        return Predictions(values.astype(np.float64))
    if labels.is_multilabel:
        return Predictions(values.astype(np.uint8))
    confidence = loss.probabilities(outputs).amax(dim=1).mul(255).round()
    return Predictions(values.astype(np.int16), confidence.numpy().astype(np.uint8))


def _batches(split: TokenSplit, max_length: int) -> list[np.ndarray]:
    """Rows of similar length, with about the same number of tokens in each batch."""
    texts = len(split.columns)
    lengths = np.minimum(split.row_lengths + 2 * texts, texts * max_length)
    order = np.argsort(lengths, kind="stable")
    batch_of_row = lengths[order].cumsum() // _TOKENS_IN_A_BATCH
    return np.split(order, np.flatnonzero(np.diff(batch_of_row)) + 1)
