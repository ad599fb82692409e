"""A sweep or a refit in a process of its own. orchestrator/cli/child.py is the other end.

A launch takes over the signals, the streams and the environment, seeds the generators, and can
start Ray only once. None of that may happen to the caller, who may have a Ray of their own.
"""

import io
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, Literal

# Not `multiprocessing.Process`, which would run the caller's script again.
_PROGRAM = (
    "import sys; sys.path.insert(0, sys.argv[1]);"
    "from orchestrator.cli.child import main; main(int(sys.argv[2]))"
)
_CODE = Path(__file__).resolve().parents[1]
_FORCING_A_TERMINAL = ("FORCE_COLOR", "CLICOLOR_FORCE", "TTY_COMPATIBLE")  # as kernels do
_SECONDS_BETWEEN_LOOKS = 0.1


def run_in_child(fields: dict[str, Any], job: Literal["sweep", "refit"] = "sweep") -> str:
    """`fields` are those of a `SweepRequest` or a `RefitRequest`. Returns the folder it wrote."""
    is_terminal = _is_terminal(sys.stdout)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    environment = {k: v for k, v in os.environ.items() if k not in _FORCING_A_TERMINAL}
    print(end="", flush=True)
    ours, theirs = Pipe()
    with ours, theirs:
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, _CODE, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=sys.stdout if is_terminal else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding=encoding,
            errors="replace",
            env=environment | {"PYTHONIOENCODING": encoding},
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # an interrupt goes to a whole group, and must count once
        )
        theirs.close()
        relay = _Relay(child, ours)
        try:
            with suppress(ConnectionError):  # it has died, and its output says why
                ours.send((job, fields, _is_notebook()))
            return relay.follow()
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            relay.join()


def _is_terminal(stream: IO[str] | None) -> bool:
    with suppress(AttributeError, io.UnsupportedOperation):
        return stream is not None and stream.isatty() and os.isatty(stream.fileno())
    return False


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _Relay:
    """Threads read, so that an interrupt cuts no message in two, and the caller's thread shows.

    A notebook puts what another thread prints into whichever cell ran last.
    """

    def __init__(self, child: "subprocess.Popen[str]", connection: Connection) -> None:
        self._child, self._connection = child, connection
        self._output: SimpleQueue[str | dict[str, str]] = SimpleQueue()
        self._answer: str | BaseException | None = None
        self._panel: Any = None
        readers: list[Callable[[], None]] = [self._read_text, self._read_messages]
        self._readers = [threading.Thread(target=each, daemon=True) for each in readers]
        for reader in self._readers:
            reader.start()

    def follow(self) -> str:
        """Until the child has ended. It gets each interrupt, as the command would."""
        is_interrupted = False
        while True:
            try:
                self._show_all()
                break
            except KeyboardInterrupt:
                is_interrupted = True
                self._child.send_signal(signal.SIGINT)
        if is_interrupted:
            raise KeyboardInterrupt("The same call continues the run.")
        if isinstance(self._answer, BaseException):
            raise self._answer
        if self._answer is None:
            raise RuntimeError(
                f"mtsweep's process ended with status {self._child.returncode}; -9 can mean "
                "that memory ran out. The same call continues the run."
            )
        return self._answer

    def join(self) -> None:
        for reader in self._readers:
            reader.join()

    def _show_all(self) -> None:
        while any(each.is_alive() for each in self._readers) or not self._output.empty():
            with suppress(Empty):
                self._show(self._output.get(timeout=_SECONDS_BETWEEN_LOOKS))
        self._child.wait()

    def _show(self, output: str | dict[str, str]) -> None:
        if isinstance(output, str):
            print(output, end="", flush=True)
        elif self._panel:
            self._panel.update(output, raw=True)
        else:
            from IPython.display import display

            self._panel = display(output, raw=True, display_id=True)

    def _read_text(self) -> None:
        if self._child.stdout:
            with self._child.stdout as lines:
                for line in lines:
                    self._output.put(line)

    def _read_messages(self) -> None:
        with suppress(EOFError, OSError):  # the child has died
            while isinstance(message := self._connection.recv(), dict):
                self._output.put(message)
            self._answer = message
