import pytest
import torch
from every_kind import write_every_kind, write_masked_lm
from support import Lab, write_bert, write_foreign, write_tasks

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def task_file(tmp_path_factory):
    return write_tasks(tmp_path_factory.mktemp("tasks"))


@pytest.fixture(scope="session")
def bert(tmp_path_factory, task_file):
    return write_bert(tmp_path_factory.mktemp("bert"), task_file.parent)


@pytest.fixture(scope="session")
def lab(tmp_path_factory, task_file, bert):
    return Lab(task_file, bert, tmp_path_factory.mktemp("trials"))


@pytest.fixture(scope="session")
def roberta_lab(tmp_path_factory, task_file):
    encoder = write_foreign(tmp_path_factory.mktemp("roberta"), task_file.parent, "roberta")
    return Lab(task_file, encoder, tmp_path_factory.mktemp("trials"))


@pytest.fixture(scope="session")
def huggingface_lab(tmp_path_factory, task_file):
    """An encoder that runs on transformers' own code."""
    encoder = write_foreign(tmp_path_factory.mktemp("other"), task_file.parent, "data2vec-text")
    return Lab(task_file, encoder, tmp_path_factory.mktemp("trials"))


@pytest.fixture(scope="session")
def kinds_file(tmp_path_factory):
    return write_every_kind(tmp_path_factory.mktemp("kinds"))


@pytest.fixture(scope="session")
def masked_lm(tmp_path_factory):
    return write_masked_lm(tmp_path_factory.mktemp("lm"))


@pytest.fixture(scope="session")
def kinds_lab(tmp_path_factory, kinds_file, masked_lm):
    return Lab(kinds_file, masked_lm, tmp_path_factory.mktemp("trials"))


@pytest.fixture
def sweep_file(tmp_path, task_file, bert, monkeypatch):
    """Writes a sweep that extends a small, quick base, in a current folder of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (tmp_path / "base.yaml").write_text(
        f"tasks: {task_file}\n"
        f"trial: {{encoder: {bert}, epochs: 3, batch_size: 8, lr: 1e-2, precision: fp32}}\n"
    )

    def write(text="", name="study"):
        path = tmp_path / f"{name}.yaml"
        path.write_text(f"extends: base.yaml\n{text}\n")
        return path

    return write
