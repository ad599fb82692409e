"""A Ray to run on: the user's, or a private one that lives as long as the sweep.

Ray reads its switches when it is imported, so nothing here imports it at the top.
"""

import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import psutil

from mtmodel.errors import InputError
from mtmodel.hardware import best_precision
from orchestrator.resources import Node

_CODE = Path(__file__).resolve().parents[2]
_LONGEST_TEMP_FOLDER = 20  # Ray's sockets lie deep below it, and their paths hold 107 bytes

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the current folder
    "RAY_COLOR_PREFIX": "0",
}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: 127.0.0.1 is the node's address
    "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback too
}


class Cluster:
    def __init__(self, is_embedded: bool) -> None:
        self.is_embedded = is_embedded

    def nodes(self) -> list[Node]:
        import ray

        offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return [
            Node(int(each.get("CPU", 0)), int(each.get("GPU", 0)), each.get("memory", 0))
            for each in offers
        ]

    def best_precision(self, gpus: float) -> str:
        """Asked of a machine that will train, which the driver's need not be."""
        import ray

        if self.is_embedded:
            return best_precision(gpus > 0)
        ask = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=1)(best_precision)
        return str(ray.get(ask.remote(gpus > 0)))


@contextmanager
def connect(address: str | None) -> Iterator[Cluster]:
    os.environ.update(_ALWAYS)
    with _embedded() if address is None else _existing(address):
        yield Cluster(is_embedded=address is None)


@contextmanager
def _existing(address: str) -> Iterator[None]:
    import ray

    try:
        ray.init(address=address)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"no Ray cluster took the connection at {address}: {reason}\nCheck the address and "
            "the token, or leave out --address and RAY_ADDRESS to run on this machine."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded() -> Iterator[None]:
    os.environ.update(_PRIVATE, RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray

    base = tempfile.gettempdir()
    with tempfile.TemporaryDirectory(
        prefix="mts",
        dir=base if len(base) <= _LONGEST_TEMP_FOLDER else "/tmp",
        ignore_cleanup_errors=True,
    ) as scratch:
        before = psutil.Process().children()
        try:
            # Workers import from the folder that Ray starts in, before any other.
            with _environment(private_home(Path(scratch))), chdir(_CODE):
                ray.init(address="local", include_dashboard=False)
            yield
        finally:
            # Listed first: once the raylet is gone, its workers are no longer our descendants.
            started = [each for each in psutil.Process().children(True) if each not in before]
            ray.shutdown()
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(started, timeout=2)


def private_home(folder: Path) -> dict[str, str]:
    """Variables that give Ray's processes a home in `folder`.

    Ray asks three cloud metadata addresses where it runs, usage stats on or off, unless the home
    folder has this file.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    home = {"HOME": str(folder), "RAY_TMPDIR": str(folder)}
    return home | {"PYTHONUSERBASE": site.getuserbase()}  # keeps `pip install --user` importable


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
