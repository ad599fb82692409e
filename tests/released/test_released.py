"""What commit 10e825e computed and wrote. Its archive is never written again.

It holds the inputs, four runs (each also cut short within an epoch), their results, some loss
curves, and the script that wrote all of it.
"""

import json
import tarfile
from pathlib import Path

import pytest
from offline import OfflineSweep
from safetensors.torch import load_file
from support import Lab, distance, saved_weights

import mtsweep
from mtmodel.config.plugins import Plugin
from orchestrator.cli import main

RUNS = ["search", "ablation", "roberta", "plugin"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("10e825e.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    for file in folder.rglob("*.json"):
        file.write_text(file.read_text().replace("@ROOT@", str(folder)))
    own = folder / "inputs/own.yaml"  # it scores on its train file: the changelog's upgrade step
    own.write_text(own.read_text().replace("dev: own.tsv", "dev: own.tsv, overlap: keep"))
    own.write_text(own.read_text().replace("multilabel", "multilabel, threshold: 0.5"))  # another
    yield folder
    Plugin("mine.py", b"").unload()


@pytest.fixture(scope="module")
def expected(root):
    return json.loads((root / "expected.json").read_text())


def plugins_of(name, root):
    return [root / "inputs/mine.py"] * (name == "plugin")


def assert_close(rows, stored, tolerance):
    """Later releases may add columns."""
    for row, old in zip(rows, stored, strict=True):
        assert {key: row[key] for key in old} == pytest.approx(old, abs=tolerance)


@pytest.mark.parametrize("name", ["defaults", "pcgrad", "yogi", "sgd", "recipe", "roberta"])
def test_a_trial_follows_its_stored_curve(root, expected, tmp_path, name):
    curve = expected["curves"][name]
    if curve["settings"].get("balancing") == "uncertainty":  # it learnt at the heads' rate
        curve["settings"]["uncertainty.lr"] = None
    lab = Lab(root / "inputs/small.yaml", root / "inputs" / curve["encoder"], tmp_path)
    reports = lab.train(curve["settings"]).observer.reports
    assert_close([report.loss for report in reports], curve["loss"], 1e-4)
    assert_close([report.notes for report in reports], curve["notes"], 1e-4)
    assert [report.dev["sts"] for report in reports] == pytest.approx(curve["sts"], abs=1e-3)
    faster = lab.train(curve["settings"] | {"lr": 1.05 * curve["settings"]["lr"]})
    assert faster.observer.reports[-1].loss != pytest.approx(curve["loss"][-1], abs=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_opens_whole(root, expected, name):
    run, stored = mtsweep.load_run(root / "finished" / name), expected["runs"][name]
    for table in ("leaderboard", "trials", "effects"):
        assert_close(getattr(run, table).to_pylist(), stored[table], 1e-12)
    assert run.winner["parameters"] is run.winner["rows_per_second"] is None
    assert "rows/s" not in repr(run)
    assert run.test_scores == stored["test_scores"]
    assert all(run.predictions(task).num_rows for task in stored["predictions"])
    assert main(["results", str(root / "finished" / name)]) == 0


@pytest.mark.parametrize("name", ["search", "ablation"])
def test_a_released_run_gets_its_report(root, name):
    assert main(["report", str(root / "finished" / name)]) == 0
    assert "worst errors" in (root / "finished" / name / "report.html").read_text()


@pytest.mark.parametrize("name", RUNS)
def test_a_released_model_and_a_kept_trial_predict_the_same(root, expected, tmp_path, name):
    run, texts = root / "finished" / name, expected["texts"]
    assert main(["export", str(run), "-o", str(tmp_path / "again")]) == 0
    for folder in (run / "best", tmp_path / "again"):
        model = mtsweep.load_model(folder, plugins=plugins_of(name, root))
        for task, stored in expected["runs"][name]["predictions"].items():
            found = model.predict(task, [texts, texts[::-1]] if task in ("para", "sts") else texts)
            for each, (label, probabilities) in zip(found, stored, strict=True):
                assert each.label == pytest.approx(label, abs=1e-5)
                assert each.probabilities == pytest.approx(probabilities, abs=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_continues_from_within_an_epoch(root, expected, name):
    file, out = root / f"inputs/{name}.yaml", root / "unfinished" / name
    (cut_short,) = (each.parent.name for each in out.glob("trials/*/progress.safetensors"))
    sweep = OfflineSweep(file, out=str(out), plugins=plugins_of(name, root))
    steps = []
    sweep.progress = steps.append
    sweep.train()
    assert sweep.trained[0] == cut_short and steps[0] % 1 > 0.5
    assert_close(mtsweep.load_run(out).trials.to_pylist(), expected["runs"][name]["trials"], 1e-3)
    # AdamW blows up the rounding of gradients that are truly zero.
    assert (
        distance(saved_weights(out / "best"), saved_weights(root / "finished" / name / "best"))
        < 2e-3
    )


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_gets_its_baselines(root, name, capfd):
    run = mtsweep.load_run(root / "finished" / name)
    labels = run.predictions("mood" if name == "ablation" else "sst")["label"].to_pylist()
    share = max(map(labels.count, labels)) / len(labels)
    assert len(run.baselines) == 3 and next(iter(run.baselines.values())) == share
    assert main(["results", str(root / "finished" / name)]) == 0
    text = capfd.readouterr().out
    assert f"{share:.4f}" in text and "no counts of the dev rows that are in train" in text
    assert "any choice" not in text  # the ablation's test file is its train file


@pytest.mark.parametrize("name", ["search", "roberta"])
def test_a_released_model_keeps_its_heads_as_an_encoder(root, tmp_path, name):
    best, file = root / "finished" / name / "best", tmp_path / "again.yaml"
    settings = json.loads((best / "settings.json").read_text())["origin"]["settings"]
    still = {"encoder": str(best), "lr": 1e-9, "frozen_epochs": 0, "epochs": 1, "seed": 7}
    tasks = str(root / "inputs/small.yaml")
    file.write_text(json.dumps({"tasks": tasks, "trial": settings | still}))
    OfflineSweep(file, out=str(tmp_path / "run")).train()
    assert distance(saved_weights(tmp_path / "run/best"), saved_weights(best)) < 1e-6


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_is_refitted(root, tmp_path, name):
    run, out = root / "finished" / name, tmp_path / "model"
    plugins = [word for file in plugins_of(name, root) for word in ("--plugin", str(file))]
    assert main(["refit", str(run), "-o", str(out), *plugins]) == 0
    rows = mtsweep.load_model(out).description.refit.rows
    moved = distance(*(load_file(each / "model.safetensors") for each in (out, run / "best")))
    if name == "ablation":  # its dev file is its train file, so there is nothing to add
        assert rows["mood"] == 67 and moved < 2e-3
    else:
        assert rows == {"para": 72, "sst": 108, "sts": 54} and moved > 2e-3
