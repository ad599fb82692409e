"""Self-attention for packed tokens: on jagged tensors, in padded groups, or length by length."""

import logging
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from mtmodel.nn.encoders.packing import Packed, PaddedGroups

# Jagged tensors make torch warn users about its own call of `is_fx_tracing`.
logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)


def attention_for(packed: Packed, heads: int) -> "Attention":
    if packed.runs:
        return EqualLengthAttention(packed, heads)
    if packed.groups is None:
        return JaggedAttention(packed, heads)
    return PaddedAttention(packed, packed.groups, heads)


class Attention:
    """For one batch, and all the layers."""

    def __init__(self, packed: Packed, heads: int) -> None:
        self._packed, self._heads = packed, heads

    def __call__(self, qkv: Tensor, dropout: nn.Dropout, firsts_only: bool) -> Tensor:
        """From [tokens, 3 * width], the context of each token, or of each sequence's first."""
        raise NotImplementedError

    def firsts(self, hidden: Tensor) -> Tensor:
        return hidden.index_select(0, self._packed.offsets[:-1])


class JaggedAttention(Attention):
    def __call__(self, qkv: Tensor, dropout: nn.Dropout, firsts_only: bool) -> Tensor:
        offsets, longest = self._packed.offsets, self._packed.max_length
        # With both bounds given, torch need not read the offsets to find them.
        query, key, value = (
            torch.nested.nested_tensor_from_jagged(
                part, offsets, min_seqlen=1, max_seqlen=longest
            ).transpose(1, 2)
            for part in qkv.view(len(qkv), 3, self._heads, -1).unbind(1)
        )
        # Never the memory-efficient kernel, whose backward pass here draws other dropout masks.
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            rate = dropout.p if dropout.training else 0.0
            jagged = functional.scaled_dot_product_attention(query, key, value, dropout_p=rate)
        context = jagged.transpose(1, 2).values().flatten(1)
        return self.firsts(context) if firsts_only else context


class EqualLengthAttention(Attention):
    """Neighbours of one length need no padding, mask or gather. It has no dropout."""

    def __call__(self, qkv: Tensor, dropout: nn.Dropout, firsts_only: bool) -> Tensor:
        shapes, contexts = self._packed.runs, []
        exact = qkv.to(torch.promote_types(qkv.dtype, torch.float32))
        runs = exact.split([count * length for count, length in shapes])
        with torch.autocast("cpu", enabled=False):
            for run, shape in zip(runs, shapes, strict=True):
                query, key, value = run.view(*shape, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
                query = query[:, :, :1] if firsts_only else query
                context = functional.scaled_dot_product_attention(query, key, value)
                contexts.append(context.transpose(1, 2).reshape(-1, qkv.shape[1] // 3))
        return (torch.cat(contexts) if len(contexts) > 1 else contexts[0]).to(qkv.dtype)


class PaddedAttention(Attention):
    def __init__(self, packed: Packed, groups: PaddedGroups, heads: int) -> None:
        super().__init__(packed, heads)
        self._places = groups.place_of_sequence
        self._inputs, self._outputs = _Layout(groups, 3, heads), _Layout(groups, 1, heads)
        self._biases = [torch.where(mask, 0.0, -torch.inf) for mask in groups.key_masks]

    def __call__(self, qkv: Tensor, dropout: nn.Dropout, firsts_only: bool) -> Tensor:
        vectors = qkv.view(3 * self._heads * len(qkv), -1)
        groups = _Regroup.apply(vectors, self._inputs.to_groups, self._inputs.to_tokens, None)
        attend = attend_in_steps if qkv.is_cpu else attend_fused
        contexts = []
        for group, bias in zip(groups.split(self._inputs.sizes), self._biases, strict=True):
            query, key, value = group.view(3, len(bias), self._heads, bias.shape[-1], -1).unbind()
            query = query[:, :, :1] if firsts_only else query
            contexts.append(attend(query, key, value, bias, dropout).flatten(0, 2))
        if firsts_only:
            firsts = torch.cat(contexts).view(len(self._places), -1)
            return firsts.index_select(0, self._places)
        layout = self._outputs
        context = _Regroup.apply(
            torch.cat(contexts), layout.to_tokens, layout.to_groups, layout.is_real
        )
        return context.view(len(qkv), -1)


def attend_fused(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout: nn.Dropout
) -> Tensor:
    """On CUDA this is the memory-efficient kernel, which takes both a mask and dropout."""
    rate = dropout.p if dropout.training else 0.0
    return functional.scaled_dot_product_attention(query, key, value, bias.to(query.dtype), rate)


def attend_in_steps(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout: nn.Dropout
) -> Tensor:
    """The CPU's fused kernel has no dropout, and torch's fallback makes many more passes."""
    exact = torch.promote_types(query.dtype, torch.float32)
    with torch.autocast("cpu", enabled=False):
        scores = torch.add(bias, query.to(exact) @ key.to(exact).mT, alpha=key.shape[-1] ** -0.5)
        return (dropout(scores.softmax(dim=-1)) @ value.to(exact)).to(query.dtype)


class _Layout:
    """Between vectors in the order [token, part, head] and [group, part, sequence, head, place].

    In the second, matrix products find their operands with no further copy.
    """

    def __init__(self, groups: PaddedGroups, parts: int, heads: int) -> None:
        width, device = parts * heads, groups.token_of_slot.device
        slots = [mask.numel() for mask in groups.key_masks]
        self.sizes = [width * count for count in slots]
        sources = groups.token_of_slot[:, None] * width + torch.arange(width, device=device)
        places = torch.arange(sum(self.sizes), device=device).split(self.sizes)
        to_groups, to_slots, is_real = [], [], []
        for mask, source, place in zip(groups.key_masks, sources.split(slots), places, strict=True):
            count, length = len(mask), mask.shape[-1]
            to_groups.append(source.view(count, length, parts, heads).permute(2, 0, 3, 1).flatten())
            by_slot = place.view(parts, count, heads, length).permute(1, 3, 0, 2)
            to_slots.append(by_slot.reshape(-1, width))
            is_real.append(mask[:, 0].expand(parts, count, heads, length).flatten())
        self.to_groups = torch.cat(to_groups)
        self.to_tokens = torch.cat(to_slots).index_select(0, groups.slot_of_token).flatten()
        self.is_real = torch.cat(is_real)[:, None].to(torch.float32)


class _Regroup(torch.autograd.Function):
    """Padding has no gradient, so the backward pass is a gather too, not a slower scatter-add."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, forth: Tensor, back: Tensor, is_real: Any) -> Tensor:
        ctx.back, ctx.is_real = back, is_real
        return rows.index_select(0, forth)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows = gradient.contiguous().index_select(0, ctx.back)
        return rows if ctx.is_real is None else rows.mul_(ctx.is_real), None, None, None
