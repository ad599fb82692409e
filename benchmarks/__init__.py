"""Measurements. Run each from the repository's root, as `python -m benchmarks.NAME`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the small encoder and tasks
