"""A GPU's way of training on a CPU: its packing, its kernels, and a stand-in for CUDA graphs."""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
from support import CPU
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from mtmodel.nn.encoders.attention import attend_fused
from mtmodel.nn.encoders.packing import Packing
from mtmodel.training.capture import CapturedRunner

aten = torch.ops.aten
# On a GPU these wait for a value, or copy one from the host.
UNCAPTURABLE = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.lift_fresh}


class Recording(TorchDispatchMode):
    """As in a CUDA graph, a replay runs no Python: only the same kernels on the same tensors."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation.overloadpacket in UNCAPTURABLE:
            raise RuntimeError(f"{operation} cannot be captured")
        options = options or {}
        for at, declared in enumerate(operation._schema.arguments):
            if declared.alias_info and declared.alias_info.is_write:
                given = arguments[at] if at < len(arguments) else options[declared.name]
                self.overwritten += [(each, each.clone()) for each in tree_leaves(given)]
        result = operation(*arguments, **options)
        if operation.namespace == "aten":
            self.calls.append((operation, arguments, options, result))
        return result

    @torch.no_grad()
    def undo(self):
        """A capture computes nothing."""
        for tensor, before in reversed(self.overwritten):
            tensor.detach().copy_(before)

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, result in self.calls:
            if not any(each.alias_info for each in operation._schema.returns):
                again = operation(*arguments, **options)
                for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if isinstance(old, torch.Tensor):
                        old.data.copy_(new)
            elif not operation.is_view:
                operation(
                    *tree_map_only(torch.Tensor, lambda each: each.data, arguments), **options
                )


class CpuGraphs:
    warming_up = staticmethod(nullcontext)

    def __init__(self):
        self.replays = 0

    def has_room(self):
        return True

    def record(self, function):
        recording = Recording()
        try:
            with recording:
                result = function()
        finally:
            recording.undo()

        def replay():
            self.replays += 1
            recording.replay()

        return replay, result


@contextmanager
def gpu_kernels(captured=False, recorder=CpuGraphs):
    """It gives the list of the trials' runners."""
    runners = []

    def runner_for(step, model, worker):
        runners.append(CapturedRunner(step, CPU, recorder()))
        return runners[-1]

    def packing_for(device, is_bf16, max_length, head_width):
        return Packing(max_length, "one_group", 128, 32)

    with ExitStack() as stack:
        for name, value in {
            "mtmodel.nn.dropout.Dropout.forward": nn.Dropout.forward,
            "mtmodel.nn.encoders.attention.attend_in_steps": attend_fused,
            "mtmodel.nn.encoders.minbert.MinBert.word_embeddings": lambda self: None,
            "mtmodel.training.model.packing_for": packing_for,
            **({"mtmodel.training.phase.runner_for": runner_for} if captured else {}),
        }.items():
            stack.enter_context(patch(name, value))
        yield runners


@contextmanager
def flash_attention_on_a_cpu():
    """torch's plain kernel for jagged tensors takes its place, which needs them contiguous."""
    jagged = torch.nested.nested_tensor_from_jagged
    with (
        patch("mtmodel.nn.encoders.attention.sdpa_kernel", lambda _: nullcontext()),
        patch.object(
            torch.nested,
            "nested_tensor_from_jagged",
            lambda values, *rest, **bounds: jagged(values.contiguous(), *rest, **bounds),
        ),
    ):
        yield


ON_THE_HOST = ("upgrad", "cagrad", "mgda")  # balancers that are never captured
# Between them: every other built-in variant, and every key that changes what a step runs.
BUILT_IN = {
    "defaults": {},
    "idle heads": {"sampling": "round_robin", "optimizer": "yogi", "pooling": "pooler"},
    "uncertainty": {"sampling": "annealed", "balancing": "uncertainty", "optimizer": "sgd"}
    | {"pair": "cosine", "head_layers": 2, "head_activation": "tanh", "per_task.para.loss": "bce"},
    "pcgrad": {"balancing": "pcgrad", "pair": "enhanced", "pooling": "max", "clip": 0.05},
    "famo": {"balancing": "famo", "per_task.sst.weight": 2.0},
    "gradnorm": {"balancing": "gradnorm", "per_task.sst.weight": 2.0},
    "recipe": {"rdrop": 1.0, "averaging": 0.8, "swap_pairs": True, "pooling": "cls"}
    | {"per_task.sst.loss": "ordinal", "layer_decay": 0.5, "head_lr": 3e-2, "norm": "pre"},
    "frozen": {"frozen_epochs": 3, "frozen_layers": 1, "sampling": "proportional", "clip": None}
    | {"pair": "concat", "head_layers": 2, "head_activation": "relu", "schedule": "constant"},
    "paced": {"train_tasks": ["sts"], "paced_by": ["sst"], "sampling": "round_robin"}
    | {"averaging": 0.8, "pair": "concat_cosine", "per_task.sts.loss": "mse"},
    "lora": {"lora_rank": 2, "lora_alpha": 4.0, "averaging": 0.8, "pooling": "pooler"},
    "bf16": {"precision": "bf16", "averaging": 0.8},
}
# The same for the task kinds of every_kind.py.
OF_KINDS = {
    "all kinds": {"class_weights": "balanced", "max_length": 12},
    "lists": {"per_task.answers.loss": "listwise", "listwise.negatives": 2, "rdrop": 1.0},
    "in batch": {"pair": "cosine", "precision": "bf16", "sampling": "round_robin"},
}
