"""`mtsweep export`."""

import argparse

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from orchestrator.run.folder import RunFolder
from orchestrator.run.models import export_trial, find_kept
from orchestrator.views.formats import place
from orchestrator.views.terminal.console import say


def run(options: argparse.Namespace) -> int:
    folder, target = RunFolder(Location.of(options.run)), Location.of(options.out)
    history = folder.history()
    trial = find_kept(folder, history, options.trial)
    if target.is_file():
        raise InputError(f"{target} is a file. Name a new folder with -o.")
    if target.children():
        raise InputError(f"{target} holds other files. Name a new folder with -o.")
    export_trial(folder, history, trial, target)
    say(f"Trial {trial.id} is in {place(target)}.")
    return 0
