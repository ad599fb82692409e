"""All that differs between one process, DDP and DeepSpeed."""

import os

import torch

from mtmodel.workers.base import Worker
from mtmodel.workers.ddp import DdpWorker
from mtmodel.workers.execution import Execution

__all__ = ["Execution", "Worker", "join_group"]


def join_group(device: torch.device, execution: Execution) -> Worker:
    """This process as a worker in torch's default process group."""
    if execution.zero_stage is None:
        return DdpWorker(device, execution)
    os.environ["DS_ACCELERATOR"] = device.type  # read when DeepSpeed, an extra, is imported
    from mtmodel.workers.zero import ZeroWorker

    return ZeroWorker(device, execution)
