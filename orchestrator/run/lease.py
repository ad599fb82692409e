"""One writer for a run folder, without file locks, which shared and object stores lack.

A writer announces itself, and then looks for others. Of two that start together both may
step back, but both never go on.
"""

import contextlib
import json
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location

BEAT_SECONDS = 3.0
STALE_SECONDS = 30.0
_CLOCKS_DIFFER_BY = 300.0  # at most
_OWN_FILE = re.compile(r"[0-9a-f]{32}\.json")
_FIELDS = ("host", "pid", "pid_space", "born", "time")


class LeaseLost(RuntimeError):
    pass


class Lease:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._file = folder / f"{uuid.uuid4().hex}.json"
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> "Lease":
        self._beat()
        self._heart.start()
        try:
            self._take_over()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _take_over(self) -> None:
        for file in self._folder.children():
            if file == self._file or not _OWN_FILE.fullmatch(file.name):
                continue
            with contextlib.suppress(FileNotFoundError):  # released since it was listed
                # A live holder mends a damaged lease with its next beat.
                holder = _holder_in(file) or _next_beat(None, file, 2 * BEAT_SECONDS)
                if holder and _is_alive(holder, file):
                    raise InputError(
                        f"{self._folder.parent} is in use by process "
                        f"{holder['pid']} on {holder['host']}. Wait for it, or give another --out."
                    )
                file.delete()

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        self._heart.join()
        self._file.delete()

    def check(self) -> None:
        """A writer that was suspended may wake up to find that another has taken over."""
        if not self._file.exists():
            raise LeaseLost("another sweep took over this run folder while this one was stalled")

    def _beat(self, check: Callable[[], None] | None = None) -> None:
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "pid_space": _pid_space()}
        times = {"born": _birth(psutil.Process()), "time": time.time()}
        self._file.write_bytes(json.dumps(holder | times).encode(), check)

    def _keep_beating(self) -> None:
        with contextlib.suppress(LeaseLost):
            while not self._released.wait(BEAT_SECONDS):
                with contextlib.suppress(OSError):  # the next beat may get through
                    self._beat(self.check)


def _is_alive(holder: dict[str, Any], file: Location) -> bool:
    age = time.time() - holder["time"]
    if (holder["host"], holder["pid_space"]) != (socket.gethostname(), _pid_space()):
        is_recent = age < STALE_SECONDS + _CLOCKS_DIFFER_BY
        return bool(is_recent and _next_beat(holder, file, STALE_SECONDS))
    try:
        process = psutil.Process(holder["pid"])
        is_running = (
            process.status() != psutil.STATUS_ZOMBIE and abs(_birth(process) - holder["born"]) <= 1
        )
    except psutil.NoSuchProcess:
        return False
    return bool(is_running and age < STALE_SECONDS)


def _birth(process: psutil.Process) -> float:
    """Process numbers are used again. From the boot, as the clock may be set in between."""
    return float(process.create_time() - psutil.boot_time())


def _holder_in(file: Location) -> dict[str, Any] | None:
    """None if the file is damaged."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        saved = json.loads(file.read_bytes())
        return {key: saved[key] for key in _FIELDS}
    return None


def _next_beat(last: object, file: Location, seconds: float) -> dict[str, Any] | None:
    """Of a process that we cannot see, only its heartbeat tells."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 6)
        if (holder := _holder_in(file)) and holder != last:
            return holder
    return None


def _pid_space() -> int:
    """Containers can share a host name and still not see each other's processes."""
    namespace = Path("/proc/self/ns/pid")
    return namespace.stat().st_ino if namespace.exists() else 0
