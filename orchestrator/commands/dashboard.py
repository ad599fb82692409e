"""`mtsweep dashboard`."""

import argparse
import signal
from contextlib import suppress

from mtmodel.storage import Location
from orchestrator.dashboards.serve import serve
from orchestrator.run.folder import RunFolder


def run(options: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve(RunFolder(Location.of(options.run)), options.optuna_port, options.tensorboard_port)
    return 0
