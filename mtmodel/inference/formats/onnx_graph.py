"""A task as one function of padded inputs, in operations that ONNX has.

Like our own forward pass it drops the padding first, so that only attention pays for it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mtmodel.inference.formats.source import Source
from mtmodel.nn.encoders.attention import Attention
from mtmodel.nn.encoders.minbert import MinBert
from mtmodel.nn.encoders.packing import Packed, PaddedGroups
from mtmodel.nn.label_scale import LabelScale
from mtmodel.nn.losses import SquaredError
from mtmodel.nn.pooling import BertPooler, Cls, Max, Mean
from mtmodel.tasks.tokens import Frame

PLUGIN_DOMAIN = "mtsweep"  # of the node that stands for a plug-in's pooling until it is traced


class Graph(nn.Module):
    def __init__(self, source: Source) -> None:
        super().__init__()
        self.encoder, self.head, self._source = source.model.encoder, source.head, source
        frame = Frame.of(source.tokenizer, 1)
        self._closing_tokens = len(frame.ids) - 1 - int(frame.places[0])
        self._minbert = source.model.architecture.minbert
        self.unscale = _Unscale(source.labels.scale) if source.labels.scale else nn.Identity()
        self.eval()

    @property
    def output_names(self) -> list[str]:
        source = self._source
        if source.gives_value:
            return ["value"]
        if source.labels.is_vocabulary:
            return ["probabilities"]
        return ["probabilities", "logits" if source.reads_tokens else "prediction"]

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        segments = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        is_real, width = attention_mask != 0, input_ids.shape[1]
        if self._source.is_apart:
            is_real = self._cut(torch.cat([is_real & (segments == 0), is_real & (segments != 0)]))
            input_ids, segments = torch.cat([input_ids] * 2), torch.zeros_like(is_real).long()
            width = torch.sym_min(width, self._source.max_length)
        packed = _pack(input_ids, segments, is_real, width)
        if self._source.reads_tokens:
            return self._of_tokens(self._encode(packed), is_real)
        return self._of_rows(self.head(self._pooled(packed)))

    def _cut(self, is_real: Tensor) -> Tensor:
        """The tokenizer cuts a pair as a whole, and here each text has a limit of its own."""
        counts, closing = is_real.long().cumsum(1), self._closing_tokens
        is_closing = counts > counts[:, -1:] - closing
        return is_real & ((counts <= self._source.max_length - closing) | is_closing)

    def _encode(self, packed: Packed, firsts_only: bool = False) -> Tensor:
        if isinstance(self.encoder, MinBert) and self._minbert:
            attention = _OneGroup(packed, self._minbert.heads)
            return self.encoder(packed, firsts_only, attention=attention)
        return self.encoder(packed, firsts_only)

    def _pooled(self, packed: Packed) -> Tensor:
        pooling, lengths = type(self.head.pooling), packed.offsets[1:] - packed.offsets[:-1]
        if pooling in (Cls, BertPooler):
            firsts = self._encode(packed, firsts_only=True)
            return firsts if pooling is Cls else self.encoder.pool(firsts)
        hidden = self._encode(packed)
        if pooling not in (Mean, Max):
            shape = lengths.shape[0], hidden.shape[1]
            name, inputs = f"{PLUGIN_DOMAIN}::Pooling", (hidden, lengths)
            return torch.onnx.ops.symbolic(name, inputs, dtype=hidden.dtype, shape=shape, version=1)
        states, is_real = _padded(hidden, packed)
        if pooling is Max:  # padding repeats a real token
            return states.amax(dim=1)
        return (states * is_real[:, 0, 0, :, None]).sum(dim=1) / lengths[:, None]

    def _of_rows(self, outputs: Tensor) -> tuple[Tensor, ...]:
        loss, labels = self.head.loss, self._source.labels
        if labels.is_ranked:
            return (outputs,)
        if self._source.gives_value:  # fp32 may not hold the labels
            return (self.unscale(loss.predict(outputs.double()))[:, None],)
        probabilities = loss.calibrated_probabilities(outputs)
        if loss.thresholds is None:
            prediction = loss.predict(outputs)
        else:
            applies = probabilities.double() > self.head.thresholds.values
            prediction = applies if labels.is_multilabel else applies[:, 1]
        return probabilities, (prediction if labels.is_multilabel else prediction[:, None]).long()

    def _of_tokens(self, hidden: Tensor, is_real: Tensor) -> tuple[Tensor, ...]:
        outputs, loss = self.head.layers(hidden), self.head.loss
        has_logits = loss.is_calibrated and not isinstance(loss, SquaredError)
        tokens = (is_real.flatten().long().cumsum(0) - 1).clamp(min=0)
        logits = loss.calibration(outputs) if has_logits else outputs
        found = loss.calibrated_probabilities(outputs), logits
        return tuple(
            each.index_select(0, tokens).view(*is_real.shape, each.shape[1])
            for each in found[: len(self.output_names)]
        )


class OneSequence(nn.Module):
    """A plug-in's pooling, which may loop over the sequences, for one of them."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.pooling, self.encoder = source.head.pooling, source.model.encoder
        self.eval()

    def forward(self, hidden: Tensor) -> Tensor:
        return self.pooling(hidden, torch.full((1,), hidden.shape[0]), self.encoder)


class _Unscale(nn.Module):
    """`LabelScale.invert`. Its numbers are a buffer, as the exporter rounds others to fp32."""

    numbers: Tensor

    def __init__(self, scale: LabelScale) -> None:
        super().__init__()
        numbers = scale.deviation, scale.mean, scale.centre, scale.unit, scale.low, scale.high
        self.register_buffer("numbers", torch.tensor(numbers, dtype=torch.float64))
        self._is_log = scale.is_log

    def forward(self, values: Tensor) -> Tensor:
        deviation, mean, centre, unit, low, high = self.numbers.unbind()
        units = values * deviation + mean
        if self._is_log:  # ONNX Runtime has no sinh in float64
            units = (units.exp() - (-units).exp()) / 2
        return (centre + unit * units).maximum(low).minimum(high)


class _OneGroup(Attention):
    """Each head's vectors are gathered straight into place, as ONNX's transposes are copies."""

    def __init__(self, packed: Packed, heads: int) -> None:
        super().__init__(packed, heads)
        assert packed.groups
        (mask,), own = packed.groups.key_masks, torch.arange(heads)
        count, length = mask.shape[0], mask.shape[3]
        self._bias = torch.where(mask, 0.0, -torch.inf)
        # Among [token, part, head], the places of [sequence, head, place], and the way back.
        queries = packed.groups.token_of_slot.view(count, 1, length) * 3 * heads + own[:, None]
        self._parts = [queries + part * heads for part in range(3)]
        slots = torch.arange(count * heads * length).view(count, heads, length).transpose(1, 2)
        self._to_tokens = slots.reshape(-1, heads).index_select(0, packed.groups.slot_of_token)

    def __call__(self, qkv: Tensor, dropout: nn.Dropout, firsts_only: bool) -> Tensor:
        width = qkv.shape[1] // 3
        vectors, (queries, *others) = qkv.view(-1, width // self._heads), self._parts
        places = queries[:, :, :1] if firsts_only else queries, *others
        query, key, value = (functional.embedding(each, vectors) for each in places)
        scores = query @ key.mT * key.shape[-1] ** -0.5 + self._bias
        context = (scores.softmax(dim=-1) @ value).view(-1, vectors.shape[1])
        context = context if firsts_only else functional.embedding(self._to_tokens, context)
        return context.view(-1, width)


def _pack(ids: Tensor, segments: Tensor, is_real: Tensor, width: int) -> Packed:
    """As `Packing` does on the host, with all sequences in one group."""
    counts, lengths = is_real.long().cumsum(1), is_real.long().sum(1)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    real, places = is_real.flatten().nonzero()[:, 0], torch.arange(width)
    ids, segments, positions = (
        each.flatten().index_select(0, real) for each in (ids, segments, counts - 1)
    )
    mask, numbers = places < lengths[:, None], torch.arange(lengths.shape[0])
    slots = (counts - 1 + width * numbers[:, None]).flatten().index_select(0, real)
    tokens = (offsets[:-1, None] + places * mask.long()).flatten()
    groups = PaddedGroups((mask[:, None, None, :],), tokens, slots, numbers)
    return Packed(ids, segments, positions, offsets, width, groups)


def _padded(states: Tensor, packed: Packed) -> tuple[Tensor, Tensor]:
    """[sequences, length, width], and its mask of [sequences, 1, 1, length]."""
    assert packed.groups
    (mask,) = packed.groups.key_masks
    slots = states.index_select(0, packed.groups.token_of_slot)
    return slots.view(mask.shape[0], mask.shape[3], states.shape[1]), mask
