"""Optimizers. Each leaves alone a parameter with no gradient, such as an idle task's head.

The built-in ones wait for no value: as under torch's GradScaler, they read the gradient's divisor
and whether to skip the step from the tensors `grad_scale` and `found_inf`.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.optim import Optimizer

from mtmodel.common.registry import Registry, Settings, VariantValues

Groups = list[dict[str, Any]]

OPTIMIZERS: Registry[Callable[..., Optimizer]] = Registry()

# A captured trial has uncaptured steps too.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")


class AdamSettings(Settings):
    beta1: Annotated[float, Field(ge=0, lt=1)] = 0.9
    beta2: Annotated[float, Field(ge=0, lt=1)] = 0.999
    eps: Annotated[float, Field(ge=1e-30, le=1e30)] = 1e-8


class YogiSettings(AdamSettings):
    eps: Annotated[float, Field(ge=1e-30, le=1e30)] = 1e-3


@OPTIMIZERS.register("adamw", settings=AdamSettings)
def _adamw(groups: Groups, settings: AdamSettings) -> Optimizer:
    betas, is_on_gpu = (settings.beta1, settings.beta2), groups[0]["params"][0].is_cuda
    return torch.optim.AdamW(
        groups, betas=betas, eps=settings.eps, fused=True, capturable=is_on_gpu
    )


@OPTIMIZERS.register("sgd")
def _sgd(groups: Groups) -> Optimizer:
    return torch.optim.SGD(groups, fused=True)


@OPTIMIZERS.register("yogi", settings=YogiSettings)
class Yogi(Optimizer):
    """Zaheer et al. (2018): Adam whose second moment moves by addition, not by decay.

    v <- v - (1 - beta2) sign(v - g^2) g^2, with Adam's bias correction and AdamW's weight decay.
    """

    INITIAL_VARIANCE = 1e-6
    grad_scale: Tensor | None = None
    found_inf: Tensor | None = None

    def __init__(self, groups: Groups, settings: YogiSettings) -> None:
        own = {"betas": (settings.beta1, settings.beta2), "eps": settings.eps}
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0, "fused": True} | own)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if parameters := [each for each in group["params"] if each.grad is not None]:
                self._step_group(parameters, group)

    def _step_group(self, parameters: list[Any], group: dict[str, Any]) -> None:
        beta1, beta2 = group["betas"]
        one = parameters[0].new_ones(())
        applies = one if self.found_inf is None else one - self.found_inf  # else all stays as it is
        factor = applies if self.grad_scale is None else applies / self.grad_scale
        rate, new_share = applies * group["lr"], applies * (1 - beta1)
        decay = 1 - rate * group["weight_decay"]
        for parameter in parameters:
            state = self.state[parameter]
            if not state:
                state["step"] = parameter.new_zeros((), dtype=torch.float32)
                state["mean"] = torch.zeros_like(parameter)
                state["variance"] = torch.full_like(parameter, self.INITIAL_VARIANCE)
            step = state["step"].add_(applies).double().clamp(min=1)
            gradient = (parameter.grad * factor).nan_to_num_(0, 0, 0)
            mean, variance = state["mean"].lerp_(gradient, new_share), state["variance"]
            squared = gradient.square_()
            variance.addcmul_((variance - squared).sign_(), squared, value=beta2 - 1)
            scale = torch.div(variance, 1 - beta2**step, out=squared).sqrt_().add_(group["eps"])
            parameter.mul_(decay).addcmul_(scale.reciprocal_().mul_(mean), rate / (beta1**step - 1))


def make_optimizer(
    name: str,
    parts: Iterable[Mapping[nn.Parameter, float]],
    weight_decay: float,
    variants: VariantValues,
) -> Optimizer:
    """A part maps each parameter to its multiple of the learning rate. No group mixes parts.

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
    optimizer: Optimizer = OPTIMIZERS.configured(name, variants)(groups)
    return optimizer


def set_rate(optimizer: Optimizer, rate: Tensor | float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = rate if group["multiple"] == 1 else rate * group["multiple"]


def step_if_finite(optimizer: Optimizer, norm: torch.Tensor, clip: float | None) -> None:
    """One step on gradients of the given norm, which are first scaled down to `clip`."""
    excess = None if clip is None else ((norm + 1e-6) / clip).clamp(min=1)
    if optimizer.defaults.get("fused"):
        vars(optimizer).update(grad_scale=excess, found_inf=(~norm.isfinite()).float())
    elif not norm.isfinite():
        return
    elif excess is not None and excess > 1:
        for group in optimizer.param_groups:
            for gradient in (each.grad for each in group["params"] if each.grad is not None):
                gradient.div_(excess)
    optimizer.step()
