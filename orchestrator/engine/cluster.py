"""A Ray to run on: the user's, or a private one that lives as long as the sweep.

Ray reads its environment variables when it is imported, so nothing here imports it at the top.
"""

import math
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

from mtmodel.common.errors import InputError
from mtmodel.common.hardware import best_precision
from mtmodel.common.storage import Location
from orchestrator.engine.autoscaler import autoscaler_limits
from orchestrator.engine.head import LOOPBACK_HOST, address_file
from orchestrator.engine.private_ray import LOOPBACK, SWITCHES, private_ray
from orchestrator.plan.resources import Allocation, Node


@dataclass(frozen=True)
class Cluster:
    is_private: bool
    dashboard: str | None  # its address, and where its token is

    def nodes(self) -> list[Node]:
        """The nodes that are up."""
        return [_as_node(node["Resources"]) for node in _alive()]

    def max_nodes(self) -> list[Node] | None:
        """The most that the cluster can grow to. None if its autoscaler does not say."""
        limits = [] if self.is_private else autoscaler_limits()
        if limits is None:
            return None
        both = self.nodes(), list(map(_as_node, limits))
        return max(both, key=lambda nodes: (sum(node.cpus for node in nodes), len(nodes)))

    def best_precision(
        self, allocation: Allocation, keep_waiting: Callable[[], bool]
    ) -> str | None:
        """Asks a node that can train, which may have to start first. None if we stop waiting."""
        import ray

        if self.is_private:
            return best_precision(allocation.gpus > 0)
        ask = ray.remote(num_cpus=allocation.cpus, num_gpus=allocation.gpus, max_calls=1)
        answer = ask(best_precision).remote(allocation.gpus > 0)
        while not ray.wait([answer], timeout=0.5)[0]:
            if not keep_waiting():
                return None
        return str(ray.get(answer))

    def require_shared(self, file: Location) -> None:
        """Workers write checkpoints into the run folder, so every node with CPUs must see it."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here = ray.get_runtime_context().get_node_id()
        look: Any = ray.remote(num_cpus=0)(lambda file: file.exists())
        others = [
            node for node in _alive() if node["NodeID"] != here and node["Resources"].get("CPU")
        ]
        answers = [
            look.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(file)
            for node in others
        ]
        for node, answer in zip(others, answers, strict=True):
            try:
                problem = None if ray.get(answer) else "no such file"
            except ray.exceptions.RayError as error:
                problem = str(error).strip().splitlines()[-1]
            if problem:
                raise InputError(
                    f"the node at {node['NodeManagerAddress']} cannot read {file} ({problem}). "
                    "Install mtsweep on every node, and give --out a folder that all share, or "
                    "s3://BUCKET/FOLDER with credentials on each."
                )


def _alive() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def _as_node(resources: Any) -> Node:
    return Node(
        int(resources.get("CPU", 0)),
        int(resources.get("GPU", 0)),
        resources.get("memory") or math.inf,
    )


@contextmanager
def connect(
    address: str | None, wants_dashboard: bool, terminal: IO[str] | None
) -> Iterator[Cluster]:
    handler = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        if address is not None:
            dashboard = stack.enter_context(_existing(address))
        else:
            # Port 0 is any free one; a dashboard that is off must not hold the usual port either.
            private = stack.enter_context(
                private_ray(None, terminal, include_dashboard=wants_dashboard, dashboard_port=0)
            )
            dashboard = private.dashboard and f"{private.dashboard} (token in {private.token_file})"
        if signal.getsignal(signal.SIGTERM) != handler:  # `ray.init` replaces the caller's
            signal.signal(signal.SIGTERM, handler)
        yield Cluster(is_private=address is None, dashboard=dashboard)


@contextmanager
def _existing(address: str) -> Iterator[str | None]:
    if "://" in address:
        raise InputError(
            f"--address {address}: name the head as HOST:PORT or auto, from one of the cluster's "
            "machines. From elsewhere, use `ray job submit`."
        )
    os.environ.update(SWITCHES)
    if address == "auto" and address_file().exists():
        address = address_file().read_text().strip()
    if address.startswith((LOOPBACK_HOST, "127.0.0.1:")):
        os.environ.update(LOOPBACK)
        address = address.replace(LOOPBACK_HOST, "127.0.0.1")
    import ray

    try:
        host, _, port = address.rpartition(":")
        if port.isdecimal():  # Ray would keep retrying for 15 minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        context = ray.init(address=address)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"could not connect to a Ray cluster at {address}: {reason}\nCheck the address and "
            "the token, or leave out --address and RAY_ADDRESS to run on this machine."
        ) from error
    try:
        yield context.dashboard_url and f"http://{context.dashboard_url}"
    finally:
        ray.shutdown()
