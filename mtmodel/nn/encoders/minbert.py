"""BERT (Devlin et al. 2019) on packed tokens: only attention ever sees padding."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mtmodel.nn.dropout import Dropout
from mtmodel.nn.encoders.attention import Attention
from mtmodel.nn.encoders.base import Encoder
from mtmodel.nn.encoders.packing import Packed

HIDDEN_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_new": partial(nn.GELU, approximate="tanh"),
    "gelu_pytorch_tanh": partial(nn.GELU, approximate="tanh"),
    "relu": nn.ReLU,
}
_MODULES = {
    "words": ["embeddings.word_embeddings"],
    "positions": ["embeddings.position_embeddings"],
    "segments": ["embeddings.token_type_embeddings"],
    "embedding_norm": ["embeddings.LayerNorm"],
    "pooler": ["pooler.dense"],
}
_LAYER_MODULES = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "expand": ["intermediate.dense"],
    "contract": ["output.dense"],
    "feed_forward_norm": ["output.LayerNorm"],
}


def checkpoint_names(name: str) -> list[str]:
    """The tensors of transformers' BertModel that one parameter of minBERT stacks."""
    *path, module, kind = name.split(".")
    if path:
        return [f"encoder.layer.{path[1]}.{source}.{kind}" for source in _LAYER_MODULES[module]]
    return [f"{source}.{kind}" for source in _MODULES[module]]


@dataclass(frozen=True)
class BertArchitecture:
    """The fields bear the names and defaults of a checkpoint's config.json."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    hidden_act: str = "gelu"
    pad_token_id: int | None = 0
    has_pooler: bool = True
    kind: Literal["minbert"] = "minbert"

    can_pre_norm = True
    can_recompute = True

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings

    @property
    def layers(self) -> int:
        return self.num_hidden_layers

    @property
    def takes_pairs(self) -> bool:
        return self.type_vocab_size > 1

    def build(self, pre_norm: bool, dropout: float) -> Encoder:
        return MinBert(self, pre_norm, dropout)

    def checkpoint_config(self) -> dict[str, Any]:
        config = {"model_type": "bert", "architectures": ["BertModel"], **asdict(self)}
        return {key: value for key, value in config.items() if key not in ("has_pooler", "kind")}

    def to_checkpoint(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for key, tensor in weights.items():
            names = checkpoint_names(key)
            tensors |= dict(zip(names, map(torch.clone, tensor.chunk(len(names))), strict=True))
        return tensors

    def from_checkpoint(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        with torch.device("meta"):
            keys = MinBert(self, pre_norm=False, dropout=0.0).state_dict()
        return {key: torch.cat([tensors[name] for name in checkpoint_names(key)]) for key in keys}


class MinBert(Encoder):
    def __init__(self, architecture: BertArchitecture, pre_norm: bool, dropout: float) -> None:
        super().__init__()
        width = architecture.hidden_size
        self.words = nn.Embedding(
            architecture.vocab_size, width, padding_idx=architecture.pad_token_id
        )
        self.positions = nn.Embedding(architecture.max_position_embeddings, width)
        self.segments = nn.Embedding(architecture.type_vocab_size, width)
        self.embedding_norm = nn.LayerNorm(width, architecture.layer_norm_eps)
        self.dropout = Dropout(dropout)
        self.layers = nn.ModuleList(
            _Layer(architecture, pre_norm, dropout) for _ in range(architecture.num_hidden_layers)
        )
        # Pre-norm leaves the residual stream unnormalised, so it ends in a norm of its own
        # (Xiong et al. 2020), which no BERT checkpoint has.
        self.final_norm = (
            nn.LayerNorm(width, architecture.layer_norm_eps) if pre_norm else nn.Identity()
        )
        self.pooler = nn.Linear(width, width) if architecture.has_pooler else None
        self._heads = architecture.num_attention_heads
        self._recompute: Callable[..., Tensor] | None = None

    def forward(self, packed: Packed, firsts_only: bool = False) -> Tensor:
        hidden = self.words(packed.ids) + self.segments(packed.segments)
        hidden = self.dropout(self.embedding_norm(hidden + self.positions(packed.positions)))
        attention = Attention(packed, self._heads)
        for layer in self.layers:
            inputs = hidden, attention, firsts_only and layer is self.layers[-1]
            if self._recompute and hidden.requires_grad:
                hidden = self._recompute(layer, *inputs)
            else:
                hidden = layer(*inputs)
        return self.final_norm(hidden)

    def pool(self, first_states: Tensor) -> Tensor:
        assert self.pooler is not None
        return torch.tanh(self.pooler(first_states))

    def recompute_layers(self, reentrant: bool) -> None:
        self._recompute = partial(checkpoint, use_reentrant=reentrant)

    def load_pretrained(self, weights: dict[str, Tensor]) -> None:
        self.load_state_dict(weights | self.final_norm.state_dict(prefix="final_norm."))


class _Layer(nn.Module):
    def __init__(self, architecture: BertArchitecture, pre_norm: bool, dropout: float) -> None:
        super().__init__()
        width = architecture.hidden_size
        self.pre_norm = pre_norm
        self.qkv = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, architecture.layer_norm_eps)
        self.expand = nn.Linear(width, architecture.intermediate_size)
        self.activation = HIDDEN_ACTIVATIONS[architecture.hidden_act]()
        self.contract = nn.Linear(architecture.intermediate_size, width)
        self.feed_forward_norm = nn.LayerNorm(width, architecture.layer_norm_eps)
        self.dropout = Dropout(dropout)

    def forward(self, hidden: Tensor, attention: Attention, firsts_only: bool) -> Tensor:
        qkv = self.qkv(self.attention_norm(hidden) if self.pre_norm else hidden)
        attended = self.dropout(self.attention_out(attention(qkv, self.dropout, firsts_only)))
        hidden = attended + (attention.firsts(hidden) if firsts_only else hidden)
        if self.pre_norm:
            return hidden + self._feed_forward(self.feed_forward_norm(hidden))
        hidden = self.attention_norm(hidden)
        return self.feed_forward_norm(hidden + self._feed_forward(hidden))

    def _feed_forward(self, hidden: Tensor) -> Tensor:
        return self.dropout(self.contract(self.activation(self.expand(hidden))))
