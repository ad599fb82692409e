"""BERT (Devlin et al. 2019) on packed tokens: only attention ever sees padding."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mtmodel.common.hardware import compiled
from mtmodel.nn.dropout import Dropout
from mtmodel.nn.encoders.attention import Attention, attention_for
from mtmodel.nn.encoders.base import Encoder
from mtmodel.nn.encoders.packing import Packed
from mtmodel.nn.linear import Linear

HIDDEN_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_new": partial(nn.GELU, approximate="tanh"),
    "gelu_pytorch_tanh": partial(nn.GELU, approximate="tanh"),
    "relu": nn.ReLU,
}


@dataclass(frozen=True)
class MinBertConfig:
    words: int
    positions: int
    segments: int  # 0 in DistilBERT
    embedding_width: int  # below `width` in the small ELECTRA
    width: int
    inner_width: int
    layers: int
    heads: int
    activation: str
    norm_eps: float
    padding_id: int | None
    has_pooler: bool
    counts_from_padding_id: bool  # RoBERTa's positions
    drops_attention_output: bool  # DistilBERT does not


class MinBert(Encoder):
    """Its weights are undefined until some are loaded."""

    is_capturable = True

    def __init__(self, config: MinBertConfig, pre_norm: bool, dropout: float) -> None:
        super().__init__()
        self._config, self.head_width = config, config.width // config.heads
        narrow, width = config.embedding_width, config.width
        unused_position = config.padding_id if config.counts_from_padding_id else None
        self.words = _embedding(config.words, narrow, config.padding_id)
        self.positions = _embedding(config.positions, narrow, unused_position)
        self.segments = _embedding(config.segments, narrow, None) if config.segments else None
        self.embedding_norm = nn.LayerNorm(narrow, config.norm_eps)
        self.dropout = Dropout(dropout)
        self.projection = Linear(narrow, width) if narrow != width else nn.Identity()
        self.layers = nn.ModuleList(_Layer(config, pre_norm, dropout) for _ in range(config.layers))
        # Pre-norm leaves the residual stream unnormalised, so it ends in a norm of its own
        # (Xiong et al. 2020), which no BERT checkpoint has.
        self.final_norm = nn.LayerNorm(width, config.norm_eps) if pre_norm else nn.Identity()
        self.pooler = Linear(width, width) if config.has_pooler else None
        self._recompute: Callable[..., Tensor] | None = None
        self._after_attention: Callable[..., Tensor] = _Layer.after_attention

    def forward(
        self,
        packed: Packed,
        firsts_only: bool = False,
        read: Tensor | None = None,
        attention: Attention | None = None,
    ) -> Tensor:
        hidden = self.words(packed.ids)
        if self.segments is not None:  # an encoder with one segment has it for both texts
            segments = packed.segments if self._config.segments > 1 else 0 * packed.segments
            hidden = hidden + self.segments(segments)
        hidden = self.embedding_norm(hidden + self.positions(self._position_ids(packed)))
        hidden = self.projection(self.dropout(hidden))
        attention = attention or attention_for(packed, self._config.heads)
        # Scoring is never compiled, so that an exported model gives the very same scores.
        rest = self._after_attention if self.training else _Layer.after_attention
        for layer in self.layers:
            is_last = layer is self.layers[-1]
            inputs = hidden, attention, firsts_only and is_last, read if is_last else None, rest
            if self._recompute and hidden.requires_grad:
                hidden = self._recompute(layer, *inputs)
            else:
                hidden = layer(*inputs)
        return self.final_norm(hidden)

    def _position_ids(self, packed: Packed) -> Tensor:
        """RoBERTa skips a padding token that is written out in a text."""
        if not self._config.counts_from_padding_id:
            return packed.positions
        is_real = (packed.ids != self._config.padding_id).long()
        so_far = is_real.cumsum(0)
        first = torch.arange(so_far.shape[0], device=so_far.device) - packed.positions
        return (so_far - (so_far - is_real)[first]) * is_real + self._config.padding_id

    def pool(self, first_states: Tensor) -> Tensor:
        assert self.pooler is not None
        return torch.tanh(self.pooler(first_states))

    def recompute_layers(self, reentrant: bool) -> None:
        self._recompute = partial(checkpoint, use_reentrant=reentrant)

    def compile_layers(self) -> None:
        self._after_attention = compiled(_Layer.after_attention)

    def matrix_layers(self) -> list[Linear]:
        return [each for each in self.layers.modules() if isinstance(each, Linear)]

    def word_embeddings(self) -> nn.Embedding:
        return self.words

    def word_table(self) -> nn.Embedding:
        return self.words

    def load_pretrained(self, weights: dict[str, Tensor]) -> None:
        final_norm = self.final_norm.state_dict(prefix="final_norm.")
        self.load_state_dict(weights | final_norm, assign=True)


def _embedding(rows: int, width: int, padding_id: int | None) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.empty(rows, width), False, padding_id)


class _Layer(nn.Module):
    def __init__(self, config: MinBertConfig, pre_norm: bool, dropout: float) -> None:
        super().__init__()
        width = config.width
        self.pre_norm, self.drops_attention_output = pre_norm, config.drops_attention_output
        self.qkv = Linear(width, 3 * width, parts=3)
        self.attention_out = Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, config.norm_eps)
        self.expand = Linear(width, config.inner_width)
        self.activation = HIDDEN_ACTIVATIONS[config.activation]()
        self.contract = Linear(config.inner_width, width)
        self.feed_forward_norm = nn.LayerNorm(width, config.norm_eps)
        self.dropout = Dropout(dropout)

    def forward(
        self,
        hidden: Tensor,
        attention: Attention,
        firsts_only: bool,
        read: Tensor | None,
        after_attention: Callable[..., Tensor],
    ) -> Tensor:
        qkv = self.qkv(self.attention_norm(hidden) if self.pre_norm else hidden, self.qkv.matrix())
        context = attention(qkv, self.dropout, firsts_only)
        hidden = attention.firsts(hidden) if firsts_only else hidden
        if read is not None:
            context, hidden = context.index_select(0, read), hidden.index_select(0, read)
        matrices = (each.matrix() for each in (self.attention_out, self.expand, self.contract))
        return after_attention(self, context, hidden, *matrices)

    def after_attention(
        self,
        context: Tensor,
        hidden: Tensor,
        out: Tensor | None,
        expand: Tensor | None,
        contract: Tensor | None,
    ) -> Tensor:
        """The part that is compiled: it treats each token alone, so any count of them will do."""
        attended = self.attention_out(context, out)
        hidden = (self.dropout(attended) if self.drops_attention_output else attended) + hidden
        hidden = hidden if self.pre_norm else self.attention_norm(hidden)
        wide = self.expand(self.feed_forward_norm(hidden) if self.pre_norm else hidden, expand)
        hidden = hidden + self.dropout(self.contract(self.activation(wide), contract))
        return hidden if self.pre_norm else self.feed_forward_norm(hidden)
