"""A Ray to run on: the user's, or a private one that lives as long as the sweep.

Ray reads its environment variables when it is imported, so nothing here imports it at the top.
"""

import math
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any

from mtmodel.common.errors import InputError
from mtmodel.common.gpus import Gpus, find_gpus, try_gpus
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
    _tried: dict[str, Gpus] = field(default_factory=dict)  # by the node's id

    def nodes(self) -> list[Node]:
        """The nodes that are up. Each with a GPU is asked whether its own torch can use it."""
        alive = _alive()
        if self.is_private:
            here = len(find_gpus().usable)
            return [replace(_as_node(node["Resources"]), gpus=here) for node in alive]
        untried = [n for n in alive if n["Resources"].get("GPU") and n["NodeID"] not in self._tried]
        self._tried.update(_gpus_of(untried))
        nodes = []
        for node in alive:
            found, gpus = _as_node(node["Resources"]), self._tried.get(node["NodeID"])
            if gpus and (problem := _problem_of(gpus)):
                found = _without_gpus(found, f"on {node['NodeManagerAddress']}, {problem}")
            nodes.append(found)
        return nodes

    def max_nodes(self) -> list[Node] | None:
        """The most that the cluster can grow to. None if its autoscaler does not say."""
        limits = [] if self.is_private else autoscaler_limits()
        if limits is None:
            return None
        now, later = self.nodes(), list(map(_as_node, limits))
        if problem := next((node.gpu_problem for node in now if node.gpu_problem), None):
            if any(node.gpus for node in now):  # only some work, which `allocate` has to see
                return now
            later = [_without_gpus(node, problem) for node in later]  # they share one image
        return max(now, later, key=lambda nodes: (sum(node.cpus for node in nodes), len(nodes)))

    def best_precision(
        self, allocation: Allocation, keep_waiting: Callable[[], bool]
    ) -> str | None:
        """Asks a node that can train, which may have to start first. None if we stop waiting."""
        import ray

        if self.is_private:
            return find_gpus().precision if allocation.gpus else best_precision(False)
        ask = ray.remote(num_cpus=allocation.cpus, num_gpus=allocation.gpus, max_calls=1)
        answer = ask(try_gpus).remote() if allocation.gpus else ask(best_precision).remote(False)
        while not ray.wait([answer], timeout=0.5)[0]:
            if not keep_waiting():
                return None
        found = ray.get(answer)
        if not isinstance(found, Gpus):
            return str(found)
        if problem := _problem_of(found):  # its node was not up when the others were asked
            raise InputError(
                f"the cluster has started a node with a GPU, but {problem}. The same command now "
                "trains on the CPU, as does workers.gpus: 0."
            )
        return found.precision

    def require_shared(self, file: Location) -> None:
        """Workers write checkpoints into the run folder, so every node with CPUs must see it."""
        import ray

        here = ray.get_runtime_context().get_node_id()
        look: Any = ray.remote(num_cpus=0)(lambda file: file.exists())
        others = [
            node for node in _alive() if node["NodeID"] != here and node["Resources"].get("CPU")
        ]
        answers = [_on(node, look).remote(file) for node in others]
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


def _gpus_of(nodes: list[dict[str, Any]]) -> dict[str, Gpus]:
    import ray

    # It reserves no GPU, so that it waits for no other job, and its process ends with it.
    ask = ray.remote(num_cpus=0, max_calls=1)(try_gpus)
    answers = {node["NodeID"]: _on(node, ask).remote() for node in nodes}
    found = {}
    for node, answer in answers.items():
        with suppress(ray.exceptions.RayError):  # `require_shared` explains a node with no mtsweep
            found[node] = ray.get(answer)
    return found


def _problem_of(gpus: Gpus) -> str | None:
    """For a node on which Ray counts a GPU."""
    return gpus.problem or (None if gpus.usable else "torch finds none of the GPUs that Ray counts")


def _without_gpus(node: Node, problem: str) -> Node:
    return replace(node, gpus=0, gpu_problem=problem)


def _on(node: dict[str, Any], task: Any) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return task.options(scheduling_strategy=there)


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
            gpus = find_gpus()
            # Port 0 is any free one; a dashboard that is off must not hold the usual port either.
            private = stack.enter_context(
                private_ray(
                    None,
                    terminal,
                    gpus.environment(),
                    num_gpus=len(gpus.usable),
                    include_dashboard=wants_dashboard,
                    dashboard_port=0,
                )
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
