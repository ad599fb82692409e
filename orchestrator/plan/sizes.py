"""How large an encoder is, and the part of a model that a trial trains and saves."""

from dataclasses import dataclass

import torch

from mtmodel.common.errors import InputError
from mtmodel.config.resolved import TrialConfig
from mtmodel.nn.encoders.architecture import Architecture
from mtmodel.nn.encoders.pretrained import Weights
from mtmodel.nn.lora import adapters_of, add_adapters
from mtmodel.tasks.kinds import KINDS


@dataclass(frozen=True)
class Sizes:
    """In bytes."""

    encoder: int
    trained: int


def sizes_of(config: TrialConfig, architecture: Architecture, weights: Weights) -> Sizes:
    whole = sum(array.nbytes for array in weights.values())
    if not config.lora_rank:
        return Sizes(whole, whole)  # beside which the heads are small
    tensors = list(_adapters(architecture, config.lora_rank).values())
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        for task in config.tasks.values():
            head = KINDS[task.kind].head()(task, architecture.hidden_size, config.variants)
            tensors += head.state_dict().values()
    return Sizes(whole, sum(each.nbytes for each in tensors))


def require_linear_layers(encoder: str, architecture: Architecture) -> None:
    """SqueezeBERT has convolutions in their place, so only its heads would learn."""
    if all("pooler." in name for name in _adapters(architecture, rank=1)):
        raise InputError(f"lora_rank: {encoder} has no linear layers to adapt. Leave it out.")


def _adapters(architecture: Architecture, rank: int) -> dict[str, torch.Tensor]:
    with torch.device("meta"):
        encoder = architecture.build(pre_norm=False, dropout=0.0)
        add_adapters(encoder, rank, alpha=1.0)
    return adapters_of(encoder)
