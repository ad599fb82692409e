"""All that differs between one process, DDP and DeepSpeed."""

from mtmodel.distributed.worker import GroupWorker, Worker, join_group

__all__ = ["GroupWorker", "Worker", "join_group"]
