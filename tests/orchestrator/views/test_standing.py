"""Baselines, overlap and the warning, in the terminal, the report, the model card and Python."""

import html
import json
import re
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from offline import OfflineSweep

import mtsweep
from mtmodel.tasks.metrics import Metric
from orchestrator.cli import main

WORDS = ["the", "a", "film", "and", "of"]


def write_rows(name, numbers, label_of):
    rows = (f"{' '.join(WORDS[int(d)] for d in np.base_repr(n, 5))},{label_of(n)}" for n in numbers)
    Path(name).write_text("\n".join(["text,label", *rows]))


def write_task(keys):
    Path("set.yaml").write_text(
        f"own: {{text: text, label: label, train: train.csv, dev: dev.csv, {keys}}}"
    )


def terminal(capfd, *options):
    capfd.readouterr()
    assert main(["results", "run", *options]) == 0
    return capfd.readouterr().out


def report():
    assert main(["report", "run"]) == 0
    body = Path("run/report.html").read_text().split("<body>")[1]
    return html.unescape(re.sub("<[^>]*>", "", body))


@pytest.mark.parametrize(("right", "is_lazy"), [(4, True), (150, False)])
def test_a_winner_like_a_constant_guess_is_announced_first(sweep_file, capfd, right, is_lazy):
    write_rows("train.csv", range(1000, 1100), lambda n: n % 2)
    write_rows("dev.csv", range(836), lambda n: int(n < 620))
    write_task("kind: classification")

    def predict(settings, epoch, task):
        values, skill = np.ones(836, np.int16), settings["lr"]
        values[836 - round(right * skill) :] = values[: round(skill)] = 0
        return values

    space = "space: {lr: [0.1, 0.3, 0.55, 0.7, 0.8, 1.0], pooling: [cls, mean]}"
    file = sweep_file(f"tasks: set.yaml\n{space}\nsearch: {{method: grid, pruner: none}}")
    OfflineSweep(file, "trial.epochs=1").mock(lambda *_: 0, predict=predict)
    text, page = terminal(capfd), report()
    warning = (
        "Warning: the winner cannot be told from a constant guess on own: 0.7452 on dev, where "
        "the guess gets 0.7416."
    )
    assert text.startswith(warning) == ("Warning" in text) == is_lazy
    assert (warning in page.split("What won")[0]) == ("Warning" in page) == is_lazy
    assert ("No setting is shown to matter" in page) == ("% lr" not in page) == is_lazy
    assert "% pooling" not in page
    assert re.search(r"^- +0\.7416 +0\.7416 +constant guess", text, re.MULTILINE)
    assert "The best constant guess gets 0.7416." in page
    assert "| - | 0.7416 | 0.7416 | constant guess |" in terminal(capfd, "--format", "markdown")
    first = json.loads(terminal(capfd, "--json"))[0]
    assert first["baseline"] == first["baseline.own"] == 620 / 836
    assert mtsweep.load_run("run").baselines == {"own": 620 / 836}


def test_every_view_has_the_baselines_and_the_overlap_of_dev_and_test(sweep_file, capfd):
    write_rows("train.csv", range(40), lambda n: n % 2)
    write_rows("dev.csv", range(39, 79), lambda n: int(n % 4 == 0))  # under the limit
    write_rows("test.csv", [0, *range(77, 96)], lambda n: int(n < 94))
    write_task("kind: classification, test: test.csv")
    sweep = OfflineSweep(sweep_file("tasks: set.yaml\ntrial: {epochs: 1, lr: 1e-9}")).train()
    card = Path("run/best/README.md").read_text()
    for view in (terminal(capfd), report(), card):
        assert "1 of the 40 dev rows of own (2.5%) is in train too" in view
        assert "1 of the 20 test rows of own (5.0%) is in train too" in view
        assert "2 of the 20 test rows of own (10.0%) is in dev too" in view
        assert re.search(r"test scores: own \S+ \(constant guess 0\.9000\)", view)
        assert "any choice" not in view and "the guess gets 0.7500" in view
    assert card.index("**Warning: this model") < card.index("Fine-tuned")
    assert re.search(r"\| accuracy \| \S+ \| 0\.7500 \|", card)

    assert main(["evaluate", "run", "test.csv"]) == 0
    assert "20 rows, where the best constant guess gets 0.9000" in capfd.readouterr().out
    assert main(["evaluate", "run", "train.csv", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["own"]["baseline"] == 0.5

    write_rows("test.csv", range(100, 120), lambda n: int(n < 112))
    sweep.train()
    for view in (terminal(capfd), Path("run/best/README.md").read_text()):
        assert re.search(r"any choice\): own \S+ \(constant guess 0\.6000\)", view)
        assert "test rows" not in view


@pytest.fixture
def shifted(sweep_file):
    """The dev labels spread ten times as widely as the train labels."""
    write_rows("train.csv", range(40), lambda n: n % 2)
    write_rows("dev.csv", range(40, 80), lambda n: 10 * (n % 2))
    write_task("kind: regression, metric: rmse")
    return sweep_file("tasks: set.yaml\nspace: {lr: [0.1, 0.2]}\nsearch: {method: grid}")


def guess_five(settings, epoch, task):
    return np.full(40, 5.0)


def test_the_constant_guess_of_an_error_scores_0(shifted):
    sweep = OfflineSweep(shifted).mock(lambda *_: 0, predict=guess_five)
    assert str(sweep.plan.formula) == "(1 - own / 5)"
    assert mtsweep.load_run("run").winner["score"] == 0


def test_a_run_that_scaled_its_error_by_the_train_rows_continues_on_that_scale(shifted, capfd):
    with patch.object(Metric, "baseline", return_value=0.5):
        first = OfflineSweep(shifted).mock(lambda *_: 0, trials=1, predict=guess_five)
    for trials in (1, 0):
        again = OfflineSweep(shifted).mock(lambda *_: 0, predict=guess_five)
        assert len(again.trained) == trials and first.trained[0] not in again.trained
    assert mtsweep.load_run("run").leaderboard["score"].to_pylist() == [-9, -9]
    assert re.search(r"^- +-9\.0000 +5\.0000 +constant guess", terminal(capfd), re.MULTILINE)
    with pytest.raises(mtsweep.InputError, match="score: "):
        OfflineSweep(shifted, "score={own: 2}").mock(lambda *_: 0)


def test_a_folder_with_damaged_dev_files_is_still_ranked_and_says_what_it_lacks(shifted, capfd):
    OfflineSweep(shifted).mock(lambda *_: 0, predict=guess_five)
    for files, lack in (("trials/*/*.npz", "dev predictions"), ("dev/*", "dev rows")):
        for file in Path("run").glob(files):
            file.write_bytes(file.read_bytes()[:50])
        text = terminal(capfd)
        assert f"The {lack} are gone" in text and re.search(r"^1 +0\.0000", text, re.MULTILINE)


def test_a_class_with_no_dev_row_is_named_beside_the_score(sweep_file, capfd):
    write_rows("train.csv", range(1000, 1060), lambda n: ["calm", "busy", "danger"][n % 3])
    write_rows("dev.csv", range(40), lambda n: ["calm", "busy"][n % 2])
    write_task("kind: classification, metric: macro_f1")
    OfflineSweep(sweep_file("tasks: set.yaml"), "trial.epochs=1").train()
    card = Path("run/best/README.md").read_text().replace("\\", "")
    for text in (terminal(capfd), report(), card):
        assert "own: no dev row has 'danger', which the score then says nothing about" in text
