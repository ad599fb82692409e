"""`mtsweep schema`."""

import argparse
import json

from orchestrator.spec.schema import sweep_schema, task_set_schema


def run(options: argparse.Namespace) -> int:
    print(json.dumps(sweep_schema() if options.kind == "sweep" else task_set_schema(), indent=1))
    return 0
