"""`mtsweep head`."""

import argparse
import time
from contextlib import suppress

from orchestrator.cli.output import OutputRedirect
from orchestrator.engine.head import local_head


def run(options: argparse.Namespace) -> int:
    with (
        suppress(KeyboardInterrupt),
        OutputRedirect() as output,
        local_head(options.port, options.cpus) as head,
    ):
        options.interrupts.listen()  # `ray.init` has replaced the handler of SIGTERM
        output.console.print(
            f"Ray's dashboard: {head.dashboard} (token in {head.token_file})\n"
            "In another terminal:\n  ray job submit --working-dir . -- "
            "python -m orchestrator.sweep search_spaces/ablation.yaml\n"
            "  mtsweep sweep ablation --address auto\nCtrl-C stops the head and its jobs.",
            soft_wrap=True,
        )
        while True:
            time.sleep(3600)
    return 0
