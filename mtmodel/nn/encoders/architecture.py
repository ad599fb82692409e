"""What an encoder is, apart from its weights. These fields are saved with every exported model."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from torch import Tensor

from mtmodel.nn.encoders.base import Encoder
from mtmodel.nn.encoders.bert_family import minbert_config, stacked, unstacked
from mtmodel.nn.encoders.huggingface import INNER, HuggingFaceEncoder
from mtmodel.nn.encoders.minbert import MinBert, MinBertConfig


class _Architecture:
    has_pooler: bool

    def checkpoint_config(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def minbert(self) -> MinBertConfig | None:
        """None for an encoder that runs on transformers' own code."""
        return minbert_config(self.checkpoint_config(), self.has_pooler)

    def build(self, pre_norm: bool, dropout: float) -> Encoder:
        assert self.minbert
        return MinBert(self.minbert, pre_norm, dropout)

    def to_checkpoint(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """From the encoder's names to transformers'."""
        if all(name.startswith(INNER) for name in weights):
            return {name.removeprefix(INNER): tensor for name, tensor in weights.items()}
        return unstacked(weights, self.checkpoint_config()["model_type"])

    def from_checkpoint(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.minbert is None:
            return {INNER + name: tensor for name, tensor in tensors.items()}
        return stacked(tensors, self.minbert, self.checkpoint_config()["model_type"])


@dataclass(frozen=True)
class BertArchitecture(_Architecture):
    """The fields have the names and defaults of a checkpoint's config.json."""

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

    def checkpoint_config(self) -> dict[str, Any]:
        config = {"model_type": "bert", "architectures": ["BertModel"], **asdict(self)}
        return {key: value for key, value in config.items() if key not in ("has_pooler", "kind")}


@dataclass(frozen=True)
class HuggingFaceArchitecture(_Architecture):
    """Any other checkpoint, as transformers reads it."""

    config: dict[str, Any]  # as in the checkpoint's config.json
    hidden_size: int
    layers: int  # 0 if they cannot be told apart
    max_length: int
    has_pooler: bool
    takes_segments: bool
    can_recompute: bool
    kind: Literal["transformers"] = "transformers"

    takes_pairs = True
    can_pre_norm = False

    def checkpoint_config(self) -> dict[str, Any]:
        return self.config

    def build(self, pre_norm: bool, dropout: float) -> Encoder:
        if self.minbert:
            return super().build(pre_norm, dropout)
        return HuggingFaceEncoder(self.config, self.has_pooler, self.takes_segments, dropout)


Architecture = BertArchitecture | HuggingFaceArchitecture
