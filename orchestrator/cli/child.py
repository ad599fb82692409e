"""The process that `mtsweep.sweep` or `run.refit` starts. mtsweep/process.py is the other end.

It gets the request over a connection, and prints as the command does. It sends back a dict for
each state of a notebook's live panel, and last the folder that it wrote or an exception to raise.
"""

import os
import signal
import threading
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from mtmodel.common.errors import InputError
from mtmodel.common.printable import printable
from orchestrator.cli.interrupts import Interrupts
from orchestrator.run.ranking import winner_of
from orchestrator.views.terminal.console import for_a_notebook

if TYPE_CHECKING:
    from orchestrator.launch import Outcome


def main(descriptor: int) -> None:
    caller = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    job, fields, is_notebook = caller.recv()
    threading.Thread(target=_end_with, args=[caller], daemon=True).start()
    answer: str | BaseException
    try:
        with Interrupts() as interrupts:
            panel = _NotebookPanel(caller) if is_notebook else None
            answer = _refit(fields, panel) if job == "refit" else _sweep(fields, interrupts, panel)
    except InputError as error:
        answer = InputError(printable(str(error)))
    except OSError as error:
        answer = RuntimeError(printable(str(error)))
    except KeyboardInterrupt:
        answer = KeyboardInterrupt()
    caller.send(answer)


def _end_with(caller: Connection) -> None:
    """At once, so that a restarted kernel finds the run folder free. The janitor ends Ray."""
    caller.poll(None)  # it sends nothing more, so this is its end
    os.killpg(os.getpid(), signal.SIGKILL)


def _refit(fields: dict[str, Any], panel: "_NotebookPanel | None") -> str:
    from orchestrator.cli.refit import refit_and_show
    from orchestrator.run.refit import RefitRequest

    return str(refit_and_show(RefitRequest(**fields), panel))


def _sweep(
    fields: dict[str, Any], interrupts: Interrupts, panel: "_NotebookPanel | None"
) -> str | BaseException:
    from orchestrator.cli.sweep import Terminal, launch_and_show  # slow, so `_end_with` runs first
    from orchestrator.launch import SweepRequest

    with Terminal(interrupts, panel) as terminal:
        outcome = launch_and_show(SweepRequest(**fields), terminal)
    return KeyboardInterrupt() if terminal.is_interrupted() else answer_to(outcome)


def answer_to(outcome: "Outcome") -> str | RuntimeError:
    """A program must not go on as if all were well when errors have left it without a result."""
    if outcome.error:
        return RuntimeError(printable("\n".join(outcome.notes)))
    causes = [each.cause for each in outcome.history.trials.values() if each.status == "failed"]
    if causes and winner_of(outcome.history) is None:
        message = f"No trial completed: {causes[-1]}\n{outcome.folder.log} has the traceback."
        return RuntimeError(printable(message))
    return str(outcome.folder.root)


class _NotebookPanel:
    def __init__(self, notebook: Connection) -> None:
        self._notebook = notebook

    def start(self) -> None:
        """It appears with its first content."""

    def update(self, renderable: RenderableType, *, refresh: bool) -> None:
        self._notebook.send(for_a_notebook(renderable))

    def stop(self) -> None:
        self._notebook.send({"text/plain": ""})
