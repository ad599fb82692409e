"""How far a cluster can scale. Ray has no API for it, so we read the autoscaler's own file."""

from pathlib import Path
from typing import Any

import psutil
from ruamel.yaml import YAML

_FLAG = "--autoscaling-config="
_MOST_NODES_OF_A_KIND = 1000  # stands for "no limit"

NodeResources = list[dict[str, float]]  # each node's resources


def autoscaler_limits() -> NodeResources | None:
    """Empty for a cluster of fixed size. None if the autoscaler is not on the head (KubeRay)."""
    import ray

    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    ask = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(_read_on_the_head)
    nodes: NodeResources | None = ray.get(ask.remote(port))
    return nodes


def _read_on_the_head(port: str) -> NodeResources | None:
    for process in psutil.process_iter(["cmdline"]):
        line = process.info["cmdline"] or []
        is_monitor = any("autoscaler" in each and each.endswith("monitor.py") for each in line)
        if is_monitor and any(
            e.startswith("--gcs-address=") and e.endswith(f":{port}") for e in line
        ):
            files = [each.removeprefix(_FLAG) for each in line if each.startswith(_FLAG)]
            if not files:
                return []
            return limits_of(
                YAML(typ="safe").load(Path(process.cwd()) / Path(files[0]).expanduser())
            )
    return None


def limits_of(config: dict[str, Any]) -> NodeResources | None:
    """From a cluster launcher's file. If `max_workers` caps the total, the largest nodes count."""
    kinds, most = (
        config.get("available_node_types"),
        config.get("max_workers", _MOST_NODES_OF_A_KIND),
    )
    if not kinds:
        return None
    workers = [
        kind.get("resources", {})
        for name, kind in kinds.items()
        for _ in range(kind.get("max_workers", 0 if name == config["head_node_type"] else most))
    ]
    if not all("CPU" in each for each in workers):  # the file leaves it to the nodes to detect them
        return None
    workers.sort(key=lambda each: (each.get("GPU", 0), each["CPU"]), reverse=True)
    return [kinds[config["head_node_type"]].get("resources", {}), *workers[:most]]
