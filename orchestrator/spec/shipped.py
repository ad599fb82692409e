"""The search spaces and task sets that come with mtsweep."""

from pathlib import Path

from mtmodel.common.errors import InputError, suggest

SPACES = Path(__file__).resolve().parents[2] / "search_spaces"  # in a checkout and a wheel alike
TASK_SETS = SPACES / "tasks"


def find(name: str, beside: Path, shipped: Path, what: str) -> Path:
    """A file, relative to `beside`, or else the shipped one of that name."""
    path = beside / Path(name).expanduser()
    if path.is_file():
        return path
    names = sorted(file.stem for file in shipped.glob("*.yaml"))
    if name in names:
        return shipped / f"{name}.yaml"
    raise InputError(f"'{name}' is neither a file nor a shipped {what}. {suggest(name, names)}")
