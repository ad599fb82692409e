"""Which parameters a phase trains, and at what multiple of its learning rate."""

import numpy as np
import torch
from torch import nn

from mtmodel.common.transfer import to_device
from mtmodel.config.resolved import Phase
from mtmodel.nn.encoders.base import layer_stack
from mtmodel.nn.encoders.packing import Packing
from mtmodel.nn.sequences import Sequences
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.objective import Objective


def rate_multiples(objective: Objective, phase: Phase) -> dict[str, float]:
    """By name. A parameter that is missing is frozen."""
    model, in_encoder = objective.model, set(objective.model.encoder.parameters())
    balancer, in_balancer = objective.balancer, set(objective.balancer.parameters())
    goes_by_depth = phase.frozen_layers or phase.layer_decay != 1
    depths, multiples = _depths(model) if goes_by_depth else {}, {}
    base = set(model.base_weights().values())
    for name, parameter in objective.named_parameters():
        if parameter in base:
            continue
        depth = depths.get(parameter, model.architecture.layers)
        if balancer.own_lr and parameter in in_balancer:
            multiples[name] = balancer.own_lr / phase.lr
        elif parameter not in in_encoder:
            multiples[name] = (phase.head_lr or phase.lr) / phase.lr
        elif not phase.is_frozen and (not phase.frozen_layers or depth > phase.frozen_layers):
            multiples[name] = phase.layer_decay ** (model.architecture.layers - depth)
    return multiples


def _depths(model: MultiTaskModel) -> dict[nn.Parameter, int]:
    """1 in the first layer, and 0 for all that feeds the layers. What follows them is left out."""
    stack = layer_stack(model.encoder.requires_grad_(), model.architecture.layers)
    assert stack is not None
    depths = {each: depth for depth, layer in enumerate(stack, 1) for each in layer.parameters()}
    others, outputs = [each for each in model.encoder.parameters() if each not in depths], []
    # Neither names nor order tell: DeBERTa lists its relative positions after its layers.
    with stack[-1].register_forward_hook(lambda _, __, output: outputs.append(output)):
        ones = np.ones(2, dtype=np.int64)
        (packed,) = Packing(max_length=2).pack([Sequences(ones, 0 * ones, np.array([2]))])
        model.encoder(to_device(packed, model.device))
    last = outputs[0] if isinstance(outputs[0], torch.Tensor) else outputs[0][0]
    gradients = torch.autograd.grad(last.sum(), others, allow_unused=True)
    return depths | {
        each: 0 for each, own in zip(others, gradients, strict=True) if own is not None
    }
