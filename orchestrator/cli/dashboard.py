"""`mtsweep dashboard`."""

import argparse
import signal
from contextlib import suppress

from mtmodel.common.storage import Location
from orchestrator.run.folder import RunFolder
from orchestrator.views.dashboards.serve import serve


def run(options: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve(RunFolder(Location.of(options.run)), options.optuna_port, options.tensorboard_port)
    return 0
