"""A group of workers on Ray Train. Only this module uses Train's private parts."""

import os
import sys
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray.train
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2._internal.callbacks.placement_group_callback import (
    PlacementGroupCleanerCallback,
)
from torch import distributed

from mtmodel.distributed import join_group
from orchestrator.engine.reservations import memory_mark
from orchestrator.engine.worker import WorkerLoop

_QUICK_START = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def run_on_ray_train(loop: WorkerLoop, actor_name: str) -> None:
    """Returns once the loop has ended on every worker."""
    os.environ.update(_QUICK_START)
    allocation = loop.setup.allocation
    resources = {"CPU": allocation.cpus} | ({"GPU": allocation.gpus} if allocation.gpus else {})
    resources["memory"] = memory_mark(actor_name)
    timeout = int(loop.setup.timeout) + 120  # longer than ours, whose error names the stuck rank
    # The ledger and our checkpoints hold all that matters, so Train's own folder is scratch.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        _Trainer(
            _run_worker,
            train_loop_config={"loop": loop},
            torch_config=_PrivateTorchConfig(timeout_s=timeout, scratch=scratch),
            scaling_config=ray.train.ScalingConfig(
                num_workers=allocation.per_trial,
                use_gpu=allocation.gpus > 0,
                resources_per_worker=resources,
            ),
            run_config=ray.train.RunConfig(storage_path=scratch),
        ).fit()


def _run_worker(config: dict[str, WorkerLoop]) -> None:
    config["loop"].run(join_group)


class _Trainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Without Train's placement group cleaner; `reservations` does its job.

        When our dashboard is off, it queries whichever one listens on port 8265. It also outlives
        the sweep as a detached actor.
        """
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback)]


class _PrivateBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    """Workers on one machine meet through a file: torch's TCP store listens on every address."""

    def on_start(self, worker_group: Any, backend_config: "_PrivateTorchConfig") -> None:
        if len(set(worker_group.execute(_node_id)) | {_node_id()}) > 1:
            worker_group.execute(_use_rays_interface)
            super().on_start(worker_group, backend_config)
            return
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        worker_group.execute(
            _init_local_group,
            backend,
            f"{backend_config.scratch}/rendezvous",
            backend_config.timeout_s,
        )


@dataclass
class _PrivateTorchConfig(TorchConfig):
    scratch: str = ""

    @property
    def backend_cls(self) -> type:
        return _PrivateBackend


def _node_id() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _use_rays_interface() -> None:
    """By default gloo resolves the host's name, which often gives loopback."""
    address = ray.util.get_node_ip_address()
    for name, own in psutil.net_if_addrs().items():
        if any(each.address == address for each in own):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


def _init_local_group(backend: str, file: str, timeout: int) -> None:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    distributed.init_process_group(
        backend,
        store=distributed.FileStore(file, size),
        rank=rank,
        world_size=size,
        timeout=timedelta(seconds=timeout),
    )
