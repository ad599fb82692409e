import json

import numpy as np
import pytest
from offline import OfflineSweep
from sklearn import metrics

import mtsweep
from orchestrator.cli import main
from orchestrator.stats.reliability import reliability


def test_evaluate_breaks_each_task_down_in_text_and_json(sweep_file, task_file, capsys):
    OfflineSweep(sweep_file(), "trial.epochs=1").train()

    def evaluate(task, *options):
        capsys.readouterr()
        file = str(task_file.parent / f"sample/{task}-dev.tsv")
        assert main(["evaluate", "run", file, "--task", task, *options]) == 0
        return capsys.readouterr().out

    run = mtsweep.load_run("run")
    found, kept = json.loads(evaluate("sst", "--json"))["sst"], run.predictions("sst").to_pydict()
    assert found["low"] < found["value"] == run.winner["dev.sst"] < found["high"]
    assert list(found["metrics"]) == ["accuracy", "macro_f1", "matthews"]
    recalls = metrics.recall_score(kept["label"], kept["prediction"], average=None)
    assert [each["recall"]["value"] for each in found["classes"].values()] == pytest.approx(recalls)
    assert sum(each["rows"] for each in found["confusion"]) == found["rows"] == 41
    chances = np.array([kept[f"probability.{name}"] for name in found["classes"]]).T
    expected = reliability(chances, np.array(kept["label"], int))
    assert found["calibration"] == pytest.approx(vars(expected), abs=1e-4)
    text = evaluate("sst")
    assert f"calibration error is {found['calibration']['error']:.3f}" in text
    assert f"{found['low']:.4f} to {found['high']:.4f}" in text and "Confusion matrix" in text

    found = json.loads(evaluate("sts", "--json"))["sts"]
    assert sum(each["rows"] for each in found["residuals"]) == 23 and "classes" not in found
    assert f"{found['metrics']['rmse']['baseline']:.4f}" in evaluate("sts")
