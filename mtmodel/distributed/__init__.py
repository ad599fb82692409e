"""All that differs between one process, DDP and DeepSpeed."""

import os

import torch

from mtmodel.config.execution import Execution
from mtmodel.distributed.base import Worker
from mtmodel.distributed.ddp import DdpWorker

__all__ = ["Worker", "join_group"]


def join_group(device: torch.device, execution: Execution) -> Worker:
    """This process as a worker in torch's default process group."""
    if execution.zero_stage is None:
        return DdpWorker(device, execution)
    os.environ["DS_ACCELERATOR"] = device.type  # read when DeepSpeed, an extra, is imported
    from mtmodel.distributed.zero import ZeroWorker

    return ZeroWorker(device, execution)
