"""Optimizers. Each leaves alone a parameter with no gradient, such as an idle task's head."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from mtmodel.common.registry import Registry

Groups = list[dict[str, Any]]

OPTIMIZERS: Registry[Callable[[Groups], Optimizer]] = Registry()


@OPTIMIZERS.register("adamw")
def _adamw(groups: Groups) -> Optimizer:
    return torch.optim.AdamW(groups, fused=True)


@OPTIMIZERS.register("sgd")
def _sgd(groups: Groups) -> Optimizer:
    return torch.optim.SGD(groups, fused=True)


@OPTIMIZERS.register("yogi")
class Yogi(Optimizer):
    """Zaheer et al. (2018): Adam whose second moment moves by addition, not by decay.

    v <- v - (1 - beta2) sign(v - g^2) g^2, with Adam's bias correction and AdamW's weight decay.
    """

    INITIAL_VARIANCE = 1e-6

    def __init__(self, groups: Groups, eps: float = 1e-3) -> None:
        super().__init__(
            groups, {"lr": 0.0, "betas": (0.9, 0.999), "eps": eps, "weight_decay": 0.0}
        )

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update(parameter, parameter.grad, group)

    def _update(self, parameter: torch.Tensor, grad: torch.Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            state["step"] = torch.zeros(())
            state["mean"] = torch.zeros_like(parameter)
            state["variance"] = torch.full_like(parameter, self.INITIAL_VARIANCE)
        beta1, beta2 = group["betas"]
        step = state["step"].add_(1).item()
        mean, variance, squared = state["mean"], state["variance"], grad.square()
        mean.lerp_(grad, 1 - beta1)
        variance.addcmul_((variance - squared).sign_(), squared, value=beta2 - 1)
        scale = torch.div(variance, 1 - beta2**step, out=squared).sqrt_().add_(group["eps"])
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.addcdiv_(mean, scale, value=-group["lr"] / (1 - beta1**step))


def make_optimizer(
    name: str, parts: Iterable[Mapping[nn.Parameter, float]], weight_decay: float
) -> Optimizer:
    """A part has each parameter's multiple of the rate, which each step sets. No group mixes parts.

    As in BERT, biases and norms do not decay.
    """
    members: dict[tuple[int, float, bool], list[nn.Parameter]] = {}
    for number, part in enumerate(parts):
        for parameter, multiple in part.items():
            members.setdefault((number, multiple, parameter.ndim > 1), []).append(parameter)
    groups: Groups = [
        {"params": own, "multiple": multiple, "weight_decay": weight_decay if decays else 0.0}
        for (_, multiple, decays), own in members.items()
    ]
    return OPTIMIZERS[name](groups)


def step_if_finite(optimizer: Optimizer, norm: torch.Tensor, clip: float | None) -> None:
    """One step on gradients of the given norm, which are first scaled down to `clip`."""
    excess = None if clip is None else ((norm + 1e-6) / clip).clamp(min=1)
    if optimizer.defaults.get("fused"):
        # As torch's GradScaler does it: the kernel divides and skips, so the host need not look.
        vars(optimizer).update(grad_scale=excess, found_inf=(~norm.isfinite()).float())
    elif not norm.isfinite():
        return
    elif excess is not None and excess > 1:
        for group in optimizer.param_groups:
            for gradient in (each.grad for each in group["params"] if each.grad is not None):
                gradient.div_(excess)
    optimizer.step()
