"""This machine's room, and its speed on one layer of random weights."""

import functools
import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import torch

from mtmodel.common.errors import InputError
from mtmodel.common.gpus import choose_device
from mtmodel.common.hardware import best_precision, repeatable_kernels, threads
from mtmodel.common.transfer import to_device
from mtmodel.nn.encoders.architecture import BertArchitecture
from mtmodel.nn.encoders.packing import packing_for
from mtmodel.nn.sequences import Sequences
from orchestrator.plan.resources import Node, this_machine

_TOKENS_TIMED = {"cpu": 512, "cuda": 16_384}  # so many that a GPU does not wait for the host
_TURNS = 3
_MOST_SLOWED_BY_SIBLINGS = 1.6  # a core's two hardware threads do about a quarter more than one


@dataclass(frozen=True)
class LayerPace:
    """In seconds of one GPU, or of one CPU thread while the others are busy."""

    training: float  # for a token, forward and backward
    scoring: float
    update: float  # for a parameter


@dataclass(frozen=True)
class Machine:
    node: Node
    gpu_memory: float  # in bytes; 0 with no GPU
    disk: float
    pace: Callable[[int, int], LayerPace]  # by a layer's width and the tokens in a sequence

    @staticmethod
    def here(folder: Path) -> "Machine":
        node, device = this_machine(), choose_device(None)
        memory = torch.cuda.get_device_properties(device).total_memory if node.gpus else 0
        existing = next(each for each in (folder, *folder.resolve().parents) if each.exists())

        def pace(width: int, length: int) -> LayerPace:
            try:
                return _time_layer(device, width, 2 ** round(math.log2(max(length, 16))))
            except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
                raise InputError(
                    "the GPU cannot be timed, as it is full or busy. Free it, or name another in "
                    "CUDA_VISIBLE_DEVICES; if that is empty, the starters are for the CPU."
                ) from error

        return Machine(node, memory, shutil.disk_usage(existing).free, pace)

    def __str__(self) -> str:
        count, unit = (self.node.gpus, "GPU") if self.node.gpus else (self.node.cpus, "CPU")
        return f"{count} {unit}{'s' * (count > 1)}"


@functools.cache
def _time_layer(device: torch.device, width: int, length: int) -> LayerPace:
    is_on_gpu, tokens = device.type == "cuda", _TOKENS_TIMED[device.type]
    is_bf16 = best_precision(is_on_gpu, device.index) == "bf16"
    shape = BertArchitecture(2, width, 1, width // 64, 4 * width, has_pooler=False)
    zeros = np.zeros(tokens, np.int64)
    sequences = Sequences(zeros + 1, zeros, np.full(tokens // length, length))
    packing = packing_for(device, is_bf16, length, 64)
    packed = to_device(packing.pack([sequences])[0], device)
    encoder = shape.build(pre_norm=False, dropout=0.1).to(device)
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    optimizer = torch.optim.AdamW(encoder.parameters(), fused=True)

    def forward() -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, is_bf16):
            states: torch.Tensor = encoder(packed)
        return states.float().square().mean()

    def train() -> None:
        optimizer.zero_grad()
        forward().backward()

    def update() -> None:
        torch.nn.utils.get_total_norm([e.grad for e in encoder.parameters() if e.grad is not None])
        optimizer.step()
        for layer in encoder.matrix_layers() if is_bf16 else ():
            layer.refresh_copy()

    with threads(1), repeatable_kernels(device):
        train()
        updating, training = _seconds(update, device), _seconds(train, device)
        encoder.eval()
        scoring = _seconds(torch.no_grad()(forward), device)
    parameters = sum(each.numel() for each in encoder.parameters())
    return LayerPace(training / tokens, scoring / tokens, updating / parameters)


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    is_on_gpu = device.type == "cuda"

    def now() -> float:
        if not is_on_gpu:
            return time.thread_time()  # whatever else runs at the moment
        torch.cuda.synchronize(device)
        return time.perf_counter()

    turns = []
    for _ in range(_TURNS):
        started = now()
        work()
        turns.append(now() - started)
    siblings = (psutil.cpu_count() or 1) / (psutil.cpu_count(logical=False) or math.inf)
    return min(turns) * (1 if is_on_gpu else min(max(siblings, 1), _MOST_SLOWED_BY_SIBLINGS))
