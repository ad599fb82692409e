"""The folder that a run's relative paths start from."""

import os
from pathlib import Path

HOME_VARIABLE = "MTSWEEP_HOME"


def workspace() -> Path:
    """The current folder, unless that is a Ray job's upload, which Ray deletes."""
    if "runtime_resources" not in Path.cwd().parts:
        return Path.cwd()
    return Path(os.environ.get(HOME_VARIABLE) or Path.home() / "mtsweep")
