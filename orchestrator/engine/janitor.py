"""A process that cleans up a private Ray once its owner has exited or been killed."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import psutil

_MARK = "MTSWEEP_RAY_FOLDER"
_SECONDS_OF_QUIET = 0.3  # a dying raylet may still start a worker


@contextmanager
def janitor(folder: str, terminal: IO[str] | None) -> Iterator[dict[str, str]]:
    """Yields environment variables. Later it kills all that have them, and deletes `folder`."""
    # In a session of its own, as Ctrl-C and `kill` often go to a whole group.
    line = [sys.executable, "-P", __file__, folder]
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=terminal, start_new_session=True
    ) as own:
        try:
            yield {_MARK: folder, "SPT_NOENV": "1"}  # or Ray's process titles overwrite the mark
        finally:
            own.communicate(b"clean exit")


def _marked(folder: str) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == folder:
                yield process


def _clean_up(folder: str) -> None:
    while processes := list(_marked(folder)):
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(_SECONDS_OF_QUIET)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    was_clean_exit = sys.stdin.read()  # ends when the owner closes it, or dies
    _clean_up(sys.argv[1])
    if not was_clean_exit:  # when its node dies, Ray exits the driver with no message
        print("mtsweep or its Ray was killed. The same command continues.")
