"""Pooled vectors for many rows: each distinct sequence once, in batches of similar length."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from mtmodel.common.hardware import repeatable_kernels
from mtmodel.common.transfer import to_device
from mtmodel.distributed import Worker
from mtmodel.nn.sequences import Sequences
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
    marked = np.stack([sequences.ids, sequences.segments], axis=1, dtype=np.int32).tobytes()
    ends = (8 * sequences.lengths.cumsum()).tolist()
    firsts: dict[bytes, int] = {}
    spans = enumerate(itertools.pairwise([0, *ends]))
    twins = [firsts.setdefault(marked[start:end], at) for at, (start, end) in spans]
    order = np.array(list(firsts.values()))
    order = order[np.argsort(sequences.lengths[order], kind="stable")]
    batch_numbers = sequences.lengths[order].cumsum() // tokens
    places = np.empty(len(twins), dtype=np.int64)
    places[order] = np.arange(len(order))
    batches = np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1)
    return [sequences.take(batch) for batch in batches], places[twins]


@torch.no_grad()
def encode(
    model: MultiTaskModel, task: str, batches: Sequence[Sequences], worker: Worker
) -> torch.Tensor:
    """[sequences, width], on every worker. A single worker's stay on its device."""
    model.eval()
    own = []
    # Workers share out whole batches, so that not even rounding depends on their number. Under
    # ZeRO-3 each pass needs all workers, so one with no batch left encodes the first one again.
    for first in range(0, len(batches), worker.size):
        is_mine = first + worker.rank < len(batches)
        worker.pulses += 1
        (inputs,) = model.encoder_inputs([{task: batches[(first + worker.rank) * is_mine]}])
        with repeatable_kernels(model.device):
            own.append(model(to_device(inputs, model.device))[task])
    if worker.size == 1:
        return torch.cat(own)
    by_rank = worker.gather([each.cpu().numpy() for each in own])
    found = [by_rank[at % worker.size][at // worker.size] for at in range(len(batches))]
    return torch.from_numpy(np.concatenate(found))
