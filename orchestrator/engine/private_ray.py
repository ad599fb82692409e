"""A Ray on this machine that listens on loopback, contacts no one and leaves no process behind.

Ray reads its environment variables when it is imported, so nothing here imports it at the top.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path
from typing import IO, Any
from unittest.mock import patch

from orchestrator.engine.janitor import janitor

SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the current folder
    "RAY_COLOR_PREFIX": "0",
}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name: the node is 127.0.0.1

_CODE = Path(__file__).resolve().parents[2]
_LONGEST_TEMP_FOLDER = 20  # Ray's sockets go deep inside it; a socket's path has 107 bytes


@dataclass(frozen=True)
class PrivateRay:
    port: int
    dashboard: str | None
    token_file: Path


@contextmanager
def private_ray(
    token_file: Path | None = None,
    terminal: IO[str] | None = None,
    variables: Mapping[str, str] | None = None,
    **options: Any,
) -> Iterator[PrivateRay]:
    """`variables` are for its processes, and `options` go to `ray.init`.

    Without a token file, it has a token of its own.
    """
    base = tempfile.gettempdir()
    base = base if len(base) <= _LONGEST_TEMP_FOLDER else "/tmp"
    scratch = tempfile.mkdtemp(prefix="mts", dir=base)
    with janitor(scratch, terminal) as mark:
        token_file = ensure_token(token_file or Path(scratch) / "token")
        # Other users of this machine can reach loopback too.
        os.environ.pop("RAY_AUTH_TOKEN", None)
        os.environ.update(SWITCHES | LOOPBACK, RAY_AUTH_MODE="token")
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(token_file)
        import ray

        # So that the temporary files of killed processes are deleted with our folder.
        folders = {"RAY_TMPDIR": scratch, "TMPDIR": scratch}
        home = {"HOME": str(_temporary_home(Path(scratch) / "home"))}
        usual, tempfile.tempdir = tempfile.tempdir, scratch
        try:
            # Workers import from the folder that Ray starts in, before any other.
            environment = {**(variables or {}), **mark, **folders, **home}
            with _environment(environment), chdir(_CODE), _any_port_for_the_agent():
                context = ray.init(address="local", **options)
            port = int(ray.get_runtime_context().gcs_address.rpartition(":")[2])
            # Without this file, jobs would connect to any Ray that runs on this machine.
            (Path(scratch) / "ray" / "ray_current_cluster").write_text(f"127.0.0.1:{port}")
            dashboard = context.dashboard_url if options.get("include_dashboard") else None
            yield PrivateRay(port, dashboard and f"http://{dashboard}", token_file)
        finally:
            tempfile.tempdir = usual
            ray.shutdown()


@contextmanager
def _any_port_for_the_agent() -> Iterator[None]:
    """The dashboard agent's port is fixed, so a second Ray on a machine could take no jobs.

    `ray.init` has no option to change it.
    """
    from ray._private.parameter import RayParams

    with patch.object(
        RayParams, "__init__", partialmethod(RayParams.__init__, dashboard_agent_listen_port=0)
    ):
        yield


def ensure_token(file: Path) -> Path:
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)
        file.write_text(os.urandom(32).hex())
    return file


def _temporary_home(folder: Path) -> Path:
    """Links to everything in the user's home, plus ray_bootstrap_config.yaml.

    Without that file Ray asks three cloud metadata addresses where it runs, usage stats on or off.
    """
    folder.mkdir()
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    for entry in Path.home().glob("*"):
        if not (folder / entry.name).exists():
            (folder / entry.name).symlink_to(entry)
    return folder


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
