"""A private local head that stays up for `ray job submit` and `--address auto`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.engine.private_ray import PrivateRay, private_ray
from orchestrator.spec.workspace import HOME_VARIABLE

# Ray's clients rewrite 127.0.0.1 to the machine's outward address, where we don't listen.
LOOPBACK_HOST = "[::ffff:127.0.0.1]"


def address_file() -> Path:
    """Where Ray's clients look for the cluster that was started last."""
    linux_temp = os.environ.get("TMPDIR") if sys.platform == "linux" else None
    return (
        Path(os.environ.get("RAY_TMPDIR") or linux_temp or "/tmp") / "ray" / "ray_current_cluster"
    )


@contextmanager
def local_head(dashboard_port: int, cpus: int | None) -> Iterator[PrivateRay]:
    # Jobs inherit these: `python` is this one, and results and downloads outlive the head.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ.setdefault(HOME_VARIABLE, str(Path.cwd()))
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    token_file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    with private_ray(
        token_file,
        include_dashboard=True,
        dashboard_port=dashboard_port,
        num_cpus=cpus,
        log_to_driver=False,
    ) as head:
        file, address = address_file(), f"{LOOPBACK_HOST}:{head.port}"
        earlier = file.read_text() if file.exists() else None
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(address)
        try:
            yield head
        finally:
            if file.exists() and file.read_text() == address:
                file.write_text(earlier) if earlier else file.unlink()
