"""Sequences without padding, and the small padded groups in which they attend."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mtmodel.common.hardware import on_device
from mtmodel.nn.sequences import Sequences

# A new attention group costs a few more operations, so it has to save real padding.
_GROUP_MIN_SEQUENCES = 8
_GROUP_LENGTH_RATIO = 0.75
_BITS_OF_A_COUNT = 5  # so filler adds under 1/16 to the tokens, and 2% on average


@dataclass(frozen=True)
class Packed:
    ids: Tensor
    segments: Tensor
    positions: Tensor
    key_masks: list[Tensor]  # for each group, [sequences, 1, 1, longest]; true at real tokens
    token_of_slot: Tensor  # over all groups' slots; a padding slot repeats a real token
    slot_of_token: Tensor
    first_tokens: Tensor  # of each sequence
    place_of_sequence: Tensor  # over all groups' sequences


def filler_for(tokens: int, longest: int) -> list[Sequences]:
    """Sequences that round the count of tokens up to one of a few values.

    oneDNN compiles and keeps kernels for each shape of a bf16 product that it meets on a CPU.
    """
    spare = -tokens % 2 ** max(tokens.bit_length() - _BITS_OF_A_COUNT, 0)
    pieces = np.split(np.zeros(spare, np.int64), range(longest, spare, longest))
    return [Sequences(ids, ids, np.array([len(ids)])) for ids in pieces if len(ids)]


def pack(sequences: Sequences, device: torch.device, by_length: bool = True) -> Packed:
    lengths = sequences.lengths
    starts = np.cumsum(lengths) - lengths
    masks, tokens = [], []
    groups = _similar_lengths(lengths, _GROUP_LENGTH_RATIO if by_length else 0)
    for group in groups:
        places = np.arange(lengths[group[0]])
        masks.append(places < lengths[group, None])
        tokens.append((starts[group, None] + places * masks[-1]).ravel())
    token_of_slot = np.concatenate(tokens)
    real_slots = np.flatnonzero(np.concatenate([mask.ravel() for mask in masks]))
    slot_of_token = np.empty_like(real_slots)
    slot_of_token[token_of_slot[real_slots]] = real_slots

    def tensor(array: np.ndarray) -> Tensor:
        return on_device(array, device)

    return Packed(
        ids=tensor(sequences.ids),
        segments=tensor(sequences.segments),
        positions=tensor(np.arange(len(sequences.ids)) - np.repeat(starts, lengths)),
        key_masks=[tensor(mask[:, None, None, :]) for mask in masks],
        token_of_slot=tensor(token_of_slot),
        slot_of_token=tensor(slot_of_token),
        first_tokens=tensor(starts),
        place_of_sequence=tensor(np.argsort(np.concatenate(groups))),
    )


def _similar_lengths(lengths: np.ndarray, ratio: float) -> list[list[int]]:
    """Groups of sequence numbers, each with its longest first."""
    groups: list[list[int]] = [[]]
    for index in np.argsort(-lengths, kind="stable").tolist():
        group = groups[-1]
        is_full = len(group) >= _GROUP_MIN_SEQUENCES
        if is_full and lengths[index] < ratio * lengths[group[0]]:
            groups.append([])
        groups[-1].append(index)
    return groups
