"""`mtsweep dashboard`."""

import argparse
from contextlib import suppress

from mtmodel.common.storage import Location
from orchestrator.run.folder import RunFolder
from orchestrator.views.dashboards.serve import serve


def run(options: argparse.Namespace) -> int:
    with suppress(KeyboardInterrupt):
        serve(RunFolder(Location.of(options.run)), options.optuna_port, options.tensorboard_port)
    return 0
