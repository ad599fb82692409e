import pytest

from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import load_task


@pytest.fixture
def load(tmp_path):
    def read(content, name="rows.csv", dev=None, **keys):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "dev.csv").write_text(dev or "")
        files = {"train": name, "dev": "dev.csv" if dev else name}
        spec = TaskSpec(
            **{"kind": "classification", "text": "text", "label": "label"} | files | keys
        )
        return load_task("task", {"task": spec}, tmp_path)

    return read
