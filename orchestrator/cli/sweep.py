"""`mtsweep sweep`."""

import argparse
import time
from contextlib import AbstractContextManager
from pathlib import Path

from orchestrator.cli.interrupts import Interrupts
from orchestrator.cli.output import OutputRedirect
from orchestrator.launch import Outcome, SweepRequest, dry_run, launch
from orchestrator.views.terminal.display import LivePanel
from orchestrator.views.terminal.outcome_view import show_outcome, show_real_data_commands


class Terminal(OutputRedirect):
    """The first signal stops the sweep between two records. A second skips writing the results."""

    def __init__(self, interrupts: Interrupts, panel: LivePanel | None = None) -> None:
        super().__init__()
        self._interrupts, self._panel = interrupts, panel

    def live_panel(self) -> LivePanel | None:
        return self._panel or super().live_panel()

    def run_opened(self, log: Path) -> None:
        super().run_opened(log)
        self._interrupts.ask_first()

    def is_interrupted(self) -> bool:
        return self._interrupts.is_interrupted

    def interrupts_deferred(self) -> AbstractContextManager[None]:
        return self._interrupts.deferred()


def launch_and_show(request: SweepRequest, terminal: Terminal) -> Outcome:
    outcome = launch(request, terminal)
    seconds = time.monotonic() - request.started
    show_outcome(terminal.console, outcome.folder, outcome.history, outcome.notes, seconds)
    return outcome


def run(options: argparse.Namespace) -> int:
    request = SweepRequest(
        options.space,
        overrides=options.set,
        tasks=options.tasks,
        data_dir=options.data_dir,
        plugins=options.plugin,
        out=options.out,
        address=options.address,
        ray_dashboard=options.ray_dashboard,
        command=options.command_line,
        started=options.started,
    )
    with Terminal(options.interrupts) as terminal:
        if options.dry_run:
            dry_run(request, terminal)
            return 0
        outcome = launch_and_show(request, terminal)
        if outcome.plan.sweep.task_set.is_sample:
            show_real_data_commands(terminal.console, options.space)
    if terminal.is_interrupted():
        return 130
    return 1 if outcome.error or not outcome.has_model else 0
