"""`python -m orchestrator.sweep`: the same as `mtsweep sweep`."""

import sys

from orchestrator.cli import sweep_main

if __name__ == "__main__":
    sys.exit(sweep_main())
