"""Sequences laid end to end on the host, in the layout and the few shapes that a device wants."""

import itertools
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch.backends.cuda import SDPAParams, can_use_flash_attention

from mtmodel.common.transfer import Array
from mtmodel.nn.sequences import Sequences

# A new attention group costs a few more operations, so it has to save real padding.
_GROUP_MIN_SEQUENCES = 8
_GROUP_LENGTH_RATIO = 0.75
_GPU_TOKEN_MULTIPLE = 128
_GPU_LENGTH_MULTIPLE = 32


class PaddedGroups(NamedTuple):
    """A slot is a place in a group's padded rows."""

    key_masks: tuple[Array, ...]  # for each group, [sequences, 1, 1, length]; true at real tokens
    token_of_slot: Array  # over all groups' slots; a padding slot repeats a real token
    slot_of_token: Array
    place_of_sequence: Array  # over all groups' sequences


class Packed(NamedTuple):
    ids: Array
    segments: Array
    positions: Array
    offsets: Array  # where each sequence starts, and then where the last one ends
    max_length: int
    groups: PaddedGroups | None  # None where attention needs no padding
    runs: tuple[tuple[int, int], ...] = ()  # of neighbours of one length: their count, and it


@dataclass(frozen=True)
class Packing:
    max_length: int
    attention: Literal["length_groups", "one_group", "jagged"] = "length_groups"
    token_multiple: int = 0  # token counts are rounded up to this or more; 0: no rounding
    length_multiple: int = 1  # of a padded group
    count_bits: int = 5  # significant ones, so a large count grows by under 1/16, and 2% on average
    in_runs: bool = False  # in place of groups, for sorted sequences on a CPU with no dropout

    def coarser(self) -> "Packing":
        """For a step of several passes, whose counts of shapes multiply."""
        if self.attention == "length_groups":
            return self
        return replace(
            self,
            token_multiple=2 * self.token_multiple,
            length_multiple=2 * self.length_multiple,
            count_bits=3,
        )

    def pack(self, parts: list[Sequences]) -> list[Packed]:
        """Each part, with filler sequences after its own so that all have one count of tokens.

        Nothing reads the filler. With few shapes, a GPU needs few CUDA graphs, and oneDNN few of
        the kernels that it compiles for each shape on a CPU.
        """
        if not self.token_multiple:
            return [self._pack(part, 0) for part in parts]
        if self.attention == "length_groups" and len(parts) > 1:  # these shapes differ anyway
            return [self.pack([part])[0] for part in parts]
        longest = self.max_length
        if self.attention == "one_group":
            real = max(int(part.lengths.max()) for part in parts)
            longest = min(_round_up(real, self.length_multiple), longest)
        counts = [len(part.ids) for part in parts]
        step = max(self.token_multiple, 2 ** max(max(counts).bit_length() - self.count_bits, 0))
        spread = _round_up(max(counts) - min(counts), step)
        # Enough filler sequences for every batch that rounds to this total. None is empty.
        fillers = -(-(spread + step - 1) // (longest - 1))
        total = _round_up(max(counts) + fillers, step)
        padded = longest if self.attention == "one_group" else 0
        return [self._pack(_filled(part, total, fillers), padded) for part in parts]

    def _pack(self, sequences: Sequences, least_length: int) -> Packed:
        lengths = sequences.lengths
        offsets = np.concatenate([[0], lengths.cumsum()])
        positions = np.arange(offsets[-1]) - offsets[:-1].repeat(lengths)
        groups, runs = None, []
        if self.in_runs:
            runs = [(len([*run]), length) for length, run in itertools.groupby(lengths.tolist())]
        elif self.attention != "jagged":
            ratio = _GROUP_LENGTH_RATIO if self.attention == "length_groups" else 0
            members = _similar_lengths(lengths, ratio)
            groups = _padded_groups(members, offsets, lengths, least_length)
        return Packed(
            sequences.ids, sequences.segments, positions, offsets, self.max_length, groups, (*runs,)
        )


def packing_for(
    device: torch.device, is_bf16: bool, max_length: int, head_width: int | None
) -> Packing:
    """`head_width` is None for an encoder that computes on padded groups throughout."""
    if device.type == "cpu":
        return Packing(max_length, token_multiple=int(is_bf16 and head_width is not None))
    if head_width is None:
        return Packing(max_length, "one_group")
    # Without flash attention, torch's jagged attention has wrong gradients under dropout.
    is_jagged = is_bf16 and _has_flash_attention(device, head_width)
    attention: Literal["jagged", "one_group"] = "jagged" if is_jagged else "one_group"
    return Packing(max_length, attention, _GPU_TOKEN_MULTIPLE, _GPU_LENGTH_MULTIPLE)


def _has_flash_attention(device: torch.device, head_width: int) -> bool:
    probe = torch.empty(1, 1, 8, head_width, dtype=torch.bfloat16, device=device).requires_grad_()
    params = SDPAParams(probe, probe, probe, None, 0.1, False, False)
    return head_width % 8 == 0 and can_use_flash_attention(params)


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def _filled(sequences: Sequences, total: int, fillers: int) -> Sequences:
    zeros = np.zeros(total - len(sequences.ids), np.int64)
    lengths = (len(zeros) + np.arange(fillers)) // max(fillers, 1)
    return Sequences.join([sequences, Sequences(zeros, zeros, lengths)])


def _padded_groups(
    members: list[list[int]], offsets: np.ndarray, lengths: np.ndarray, least_length: int
) -> PaddedGroups:
    masks, tokens = [], []
    for group in members:
        places = np.arange(max(lengths[group[0]], least_length))
        masks.append(places < lengths[group, None])
        tokens.append((offsets[group, None] + places * masks[-1]).ravel())
    token_of_slot = np.concatenate(tokens)
    real_slots = np.flatnonzero(np.concatenate([mask.ravel() for mask in masks]))
    slot_of_token = np.empty_like(real_slots)
    slot_of_token[token_of_slot[real_slots]] = real_slots
    key_masks = tuple(mask[:, None, None, :] for mask in masks)
    return PaddedGroups(
        key_masks, token_of_slot, slot_of_token, np.argsort(np.concatenate(members))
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
