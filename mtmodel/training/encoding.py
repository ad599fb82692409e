"""Pooled vectors for many rows: each distinct sequence once, in batches of similar length."""

from collections.abc import Sequence

import numpy as np
import torch

from mtmodel.distributed import Worker
from mtmodel.nn.sequences import Sequences
from mtmodel.training.model import MultiTaskModel

_TOKENS_IN_A_BATCH = 2048


def distinct_batches(sequences: Sequences) -> tuple[list[Sequences], np.ndarray]:
    """The batches, and the place of each given sequence among all of theirs."""
    ends = sequences.lengths.cumsum()
    spans = list(map(slice, (ends - sequences.lengths).tolist(), ends.tolist()))
    marked = np.stack([sequences.ids, sequences.segments], axis=1, dtype=np.int32)
    firsts: dict[bytes, int] = {}
    twins = [firsts.setdefault(marked[span].tobytes(), at) for at, span in enumerate(spans)]
    order = np.array(list(firsts.values()))
    order = order[np.argsort(sequences.lengths[order], kind="stable")]
    batch_numbers = sequences.lengths[order].cumsum() // _TOKENS_IN_A_BATCH
    places = np.empty(len(spans), dtype=np.int64)
    places[order] = np.arange(len(order))
    batches = np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1)
    return [sequences.take(batch, ends) for batch in batches], places[twins]


@torch.no_grad()
def encode(
    model: MultiTaskModel, task: str, batches: Sequence[Sequences], worker: Worker
) -> torch.Tensor:
    """[sequences, width] on the CPU, on every worker."""
    model.eval()
    own = []
    # Workers share out whole batches, so that not even rounding depends on their number. Under
    # ZeRO-3 each pass needs all of them, so one that has run out makes a pass on no account.
    for first in range(0, len(batches), worker.size):
        is_mine = first + worker.rank < len(batches)
        worker.pulses += 1
        own.append(model.pooled({task: batches[(first + worker.rank) * is_mine]})[task].cpu())
    by_rank = worker.gather([each.numpy() for each in own])
    found = [by_rank[at % worker.size][at // worker.size] for at in range(len(batches))]
    return torch.from_numpy(np.concatenate(found))
