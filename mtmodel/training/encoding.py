"""Pooled vectors for many rows: each distinct sequence once, in batches of similar length."""

from collections.abc import Sequence

import numpy as np
import torch

from mtmodel.common.hardware import repeatable_kernels
from mtmodel.common.transfer import to_device
from mtmodel.distributed import Worker
from mtmodel.nn import onednn
from mtmodel.nn.sequences import Sequences, first_twins
from mtmodel.training.model import MultiTaskModel

_TOKENS_ON_A_CPU = 2048  # in a batch
_MOST_TOKENS_ON_A_GPU = 2**16
_GPU_BYTES_FOR_A_STATE = 600  # GPU bytes per hidden-state element; a pass then uses about 1/16


def tokens_in_a_batch(model: MultiTaskModel) -> int:
    """By the card's size and not by what is free, so that a score's rounding repeats."""
    if model.device.type != "cuda":
        return _TOKENS_ON_A_CPU
    memory = torch.cuda.get_device_properties(model.device).total_memory
    fitting = memory // (_GPU_BYTES_FOR_A_STATE * model.architecture.hidden_size)
    return int(min(fitting, _MOST_TOKENS_ON_A_GPU))


def distinct_batches(sequences: Sequences, tokens: int) -> tuple[list[Sequences], np.ndarray]:
    """Batches of about so many tokens, and the place of each given sequence among all of theirs."""
    marks = sequences.segments + (0 if sequences.is_read is None else 2 * sequences.is_read)
    twins = first_twins(np.stack([sequences.ids, marks], axis=1, dtype=np.int32), sequences.lengths)
    order = np.unique(twins)
    order = order[np.argsort(sequences.lengths[order], kind="stable")]
    batch_numbers = sequences.lengths[order].cumsum() // tokens
    places = np.empty(len(twins), dtype=np.int64)
    places[order] = np.arange(len(order))
    batches = np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1)
    return [sequences.take(batch) for batch in batches], places[twins]


def within_padded_size(batch: Sequences, slots: int) -> list[Sequences]:
    """Split a sorted batch where a few long sequences would pad it to more than `slots`."""
    lengths, rows = batch.lengths, np.arange(len(batch.lengths))
    short = np.searchsorted(lengths, lengths[-1] / 2)
    if not short or len(lengths) * lengths[-1] <= slots:
        return [batch]
    return [*within_padded_size(batch.take(rows[:short]), slots), batch.take(rows[short:])]


@torch.no_grad()
def encode(
    model: MultiTaskModel, task: str, batches: Sequence[Sequences], worker: Worker
) -> torch.Tensor:
    """[sequences or read tokens, width], on every worker. A lone worker's stay on its device."""
    model.stop_dropout()
    if model.packing.attention == "one_group":
        slots = 2 * tokens_in_a_batch(model)
        batches = [part for batch in batches for part in within_padded_size(batch, slots)]
    own = []
    # Workers share out whole batches, so that not even rounding depends on their number. Under
    # ZeRO-3 each pass needs all workers, so one with no batch left encodes the first one again.
    for first in range(0, len(batches), worker.size):
        is_mine = first + worker.rank < len(batches)
        worker.pulses += 1
        inputs = model.scoring_input(task, batches[(first + worker.rank) * is_mine])
        tokens = sum(int(each.lengths.sum()) for each in batches[first : first + worker.size])
        with repeatable_kernels(model.device), onednn.enabled(), worker.meter.scoring(tokens):
            own.append(model(to_device(inputs, model.device))[task])
            if model.device.type == "cuda" and first + worker.size >= len(batches):
                torch.cuda.synchronize(model.device)  # or the meter would time only the launches
    if worker.size == 1:
        return torch.cat(own)
    by_rank = worker.gather([each.cpu().numpy() for each in own])
    found = [by_rank[at % worker.size][at // worker.size] for at in range(len(batches))]
    return torch.from_numpy(np.concatenate(found))
