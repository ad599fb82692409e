"""AdamW for matrices with bf16 copies, in one compiled pass over each.

It reads the copy's bf16 gradient and writes the new copy, where torch's kernel would need a cast
before it and after it. The state is torch's own, so a checkpoint does not show the difference.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from mtmodel.common.hardware import compiled


def step_matrices_apart(adamw: Optimizer, copies: Mapping[Tensor, Any]) -> None:
    """Send each matrix's gradient to its bf16 copy, and apply it in the optimizer's step."""

    @torch.no_grad()
    def step(optimizer: Any, *_: object) -> None:
        applies = 1 - optimizer.found_inf
        factor = applies if optimizer.grad_scale is None else 1 / optimizer.grad_scale
        for group in optimizer.param_groups:
            constants = (*group["betas"], group["eps"], group["weight_decay"])
            matrices = [p for p in group["params"] if p in copies and copies[p].grad is not None]
            if not matrices:
                continue
            # As tensors, or each new value would be compiled anew.
            scalars = [applies, factor, group["lr"], *(applies.new_full((), c) for c in constants)]
            packed = torch.stack(scalars)
            for matrix in matrices:
                state, copy = optimizer.state[matrix], copies[matrix]
                if not state:
                    state["step"] = applies.new_zeros(())
                    state["exp_avg"], state["exp_avg_sq"] = (torch.zeros_like(matrix) for _ in "12")
                tensors = matrix, copy, copy.grad, state["exp_avg"], state["exp_avg_sq"]
                flat = (each.view(-1).detach() for each in tensors)
                compiled(_update)(*flat, state["step"].add_(applies), packed)
                copy.grad = None

    for copy in copies.values():
        copy.requires_grad_()
    adamw.register_step_pre_hook(step)


def _update(
    weights: Tensor,
    copy: Tensor,
    gradient: Tensor,
    mean: Tensor,
    variance: Tensor,
    step: Tensor,
    scalars: Tensor,
) -> None:
    applies, factor, rate, beta1, beta2, eps, decay = (scalars[at] for at in range(7))
    gradient = torch.where(applies > 0, gradient.float() * factor, 0)
    mean.lerp_(gradient, applies * (1 - beta1))
    variance.lerp_(gradient * gradient, applies * (1 - beta2))
    step = step.clamp(min=1)
    update = mean / (1 - beta1**step) / ((variance / (1 - beta2**step)).sqrt() + eps)
    weights.sub_(applies * rate * (update + decay * weights))
    copy.copy_(weights)
