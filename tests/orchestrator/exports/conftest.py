import pytest
from many_heads import train, write_pooled_lm

import mtsweep


@pytest.fixture(scope="session")
def pooled_lm(tmp_path_factory):
    return write_pooled_lm(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def run(tmp_path_factory, pooled_lm):
    return train(tmp_path_factory.mktemp("heads"), pooled_lm)


@pytest.fixture(scope="session")
def model(run):
    return mtsweep.load_model(run, device="cpu")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
