"""`mtsweep report`."""

import argparse

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from orchestrator.run.folder import RunFolder
from orchestrator.views.formats import place
from orchestrator.views.report.page import write_report
from orchestrator.views.terminal.console import say


def run(options: argparse.Namespace) -> int:
    folder = RunFolder(Location.of(options.run))
    history = folder.history()
    if not history.launches:
        raise InputError(f"{folder.root} has nothing to report yet. Let its sweep start first.")
    write_report(folder, history)
    say(place(folder.report))
    return 0
