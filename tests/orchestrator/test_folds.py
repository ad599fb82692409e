"""Cross-validation, from the files to the ranking."""

import json
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from offline import OfflineSweep, trials_with_weights
from sklearn.metrics import f1_score
from studies import run, verdicts
from support import distance, saved_weights

import mtsweep
from mtmodel.common.errors import InputError
from mtmodel.tasks import folds
from mtmodel.tasks.spec import TaskSpec
from orchestrator.cli import main
from orchestrator.plan.plan import make_plan
from orchestrator.spec.sweep import load_sweep


@pytest.fixture
def load(tmp_path):
    def loaded(files, count=5, **tasks):
        for name, rows in files.items():
            lines = ["a,b,group,label,other", *(",".join(map(str, row)) for row in rows)]
            (tmp_path / f"{name}.csv").write_text("\n".join(lines))
        base = {"kind": "classification", "text": "a", "label": "label", "train": "train.csv"}
        base |= {"dev": "dev.csv"} if "dev" in files else {}
        specs = {name: TaskSpec(**base | keys) for name, keys in (tasks or {"task": {}}).items()}
        return list(folds.load_with_folds(list(specs), specs, tmp_path, count).values())

    return loaded


def rows(numbers, text=lambda n: f"text {n}", pair=lambda n: f"pair {n}"):
    return [(text(n), pair(n), n // 10, int(n % 10 == 0), n % 3) for n in numbers]


def folds_of(task, values):
    found = {}
    for value, fold in zip(values, task.folds, strict=True):
        found.setdefault(value, set()).add(fold)
    return found


def test_folds_are_even_in_size_and_labels_whatever_the_rows_order(load):
    (task,) = load({"train": rows(range(180)), "dev": rows(range(180, 200))})
    assert Counter(zip(task.folds, task.dev.targets, strict=True)) == {
        (fold, label): count for fold in range(5) for label, count in ((0, 36), (1, 4))
    }
    (shuffled,) = load({"train": rows(range(199, 19, -1)), "dev": rows(range(20))})
    assert folds_of(shuffled, shuffled.dev.texts[0]) == folds_of(task, task.dev.texts[0])


def test_a_repeated_text_stays_in_one_fold_across_files_and_groups(load):
    files = {"train": rows(range(200), lambda n: f"text {n % 170}"), "dev": rows(range(40, 60))}
    (task,) = load(files, task={"group": "group"})
    assert not task.validation_errors()  # its dev file lies inside its train file
    groups = [row[2] for row in files["train"] + files["dev"]]
    for values in (task.dev.texts[0], groups):
        assert {len(own) for own in folds_of(task, values).values()} == {1}


def test_pairs_that_share_a_text_stay_in_one_fold(load):
    files = {"train": rows(range(200), lambda n: f"text {n // 2}", lambda n: f"pair {n // 4}")}
    (task,) = load(files, task={"text": ["a", "b"]})
    assert all(len(own) == 1 for own in folds_of(task, task.dev.texts[1]).values())
    assert all(len(set(task.dev.blocks[at : at + 4])) == 1 for at in range(0, 200, 4))


def test_tasks_of_one_file_share_their_folds(load):
    files = {"train": [(*row[:4], row[4] if row[4] else "") for row in rows(range(200))]}
    first, second = load(files, first={}, second={"label": "other"})
    whole, part = (folds_of(task, task.dev.texts[0]) for task in (first, second))
    assert len(part) == 133 and part.items() <= whole.items()


@pytest.mark.parametrize("second", [{"train": "more.csv"}, {"text": ["a", "b"], "dev": "more.csv"}])
def test_no_task_trains_on_a_row_that_another_is_scored_on(load, second):
    files = {"train": rows(range(100)), "dev": rows(range(100, 150)), "more": rows(range(150, 230))}
    one, other = (folds_of(e, e.dev.texts[0]) for e in load(files, first={}, second=second))
    shared = one.keys() & other.keys()
    assert len(shared) >= 50 and all(one[text] == other[text] for text in shared)


def test_a_task_with_plenty_of_dev_rows_keeps_its_train_rows(load, monkeypatch):
    monkeypatch.setattr(folds, "PLENTY", 100)
    files = {"train": rows(range(300)), "dev": rows(range(300, 400))}
    (task,) = load(files)
    assert (len(task.train), task.held_out, np.bincount(task.folds).tolist()) == (300, (), [20] * 5)
    sparse = {part: [(*row[:4], row[4] or "") for row in own] for part, own in files.items()}
    assert all(each.is_pooled for each in load(sparse, first={}, second={"label": "other"}))


@pytest.mark.parametrize(
    ("given", "keys", "message"),
    [
        (rows(range(8)), {}, "too few different texts, groups or labels for 5 folds"),
        (rows(range(30)), {"group": "group"}, "too few different texts, groups or labels"),
        (rows(range(99), pair=lambda n: f"text {n + 1}"), {"text": ["a", "b"]}, "chain 100%"),
    ],
)
def test_rows_that_cannot_be_parted_are_refused(load, given, keys, message):
    with pytest.raises(InputError, match=rf"train\.csv.*{message}.*search\.folds"):
        load({"train": given}, task=keys)


def test_a_fold_trains_as_a_run_on_files_of_its_rows_does(sweep_file, task_file):
    file = sweep_file("trial: {train_tasks: [sst], epochs: 1, seed: 4}")
    sweep = OfflineSweep(file, "search.folds=3").train()
    task, trial = sweep.plan.tasks["sst"], sweep.history.trials[sweep.trained[0]]
    labels = task.kind.spell(task.labels.classes, task.dev.targets)
    for name, is_own in (("train", task.folds != 1), ("dev", task.folds == 1)):
        own = (
            {"text": task.dev.texts[0][at], "label": labels[at]} for at in np.flatnonzero(is_own)
        )
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, own)))
    Path("own.yaml").write_text(
        "sst: {kind: classification, text: text, label: label, train: train.jsonl, dev: dev.jsonl}"
    )
    plain = OfflineSweep(file, "tasks=own.yaml", out="plain").train()
    found, other = plain.history.trials[plain.trained[0]], sweep.history.trials[sweep.trained[1]]
    assert (trial.fold, trial.best.loss, trial.best.dev) == (1, found.best.loss, found.best.dev)
    assert other.best.loss != found.best.loss


def test_a_search_scores_every_row_once_in_a_round(sweep_file, task_file, capsys):
    file = sweep_file("trial: {epochs: 1}\nsearch: {folds: 3, seeds: 2}")
    sweep = OfflineSweep(file).train(report=True)
    result = mtsweep.load_run("run")
    trials = result.trials.to_pylist()
    assert sorted((row["seed"], row["fold"]) for row in trials) == [(n, n % 3) for n in range(6)]
    assert result.winner["seeds"] == 2
    assert result.winner["score"] == pytest.approx(fmean(e["score"] for e in trials), abs=0.003)
    scored = result.predictions("sst").to_pylist()
    assert Counter(row["file"] for row in scored) == {"sst-train.tsv": 67, "sst-dev.tsv": 41}
    for row in trials[:2]:
        own = result.predictions("sst", row["trial"]).to_pylist()
        assert {each["fold"] for each in own} == {row["fold"]}
        assert fmean(each["label"] == each["prediction"] for each in own) == row["dev.sst"]
    page = Path("run/report.html").read_text()
    assert "mtsweep sweep reproduce/sweep.yaml --data-dir" in page
    main(["evaluate", "run", str(task_file.parent / "sample/sst-dev.tsv"), "--task", "sst"])
    assert "trained on most rows of its dev file" in capsys.readouterr().err
    assert f"| {result.winner['dev.sst']:.4f} |" in Path("run/best/README.md").read_text()
    OfflineSweep(file, out="broken").train(epochs=2)
    assert OfflineSweep(file, out="broken").train().trained == sweep.trained[2:]
    assert distance(saved_weights("broken/best"), saved_weights("run/best")) == 0
    with pytest.raises(InputError, match="the folds could score it on its own train rows"):
        OfflineSweep(file, "trial.encoder=run/best", out="again").train()


def test_a_search_is_not_flattered_by_each_folds_luckiest_epoch(sweep_file):
    file = sweep_file(
        "tasks: sample\ntrial: {epochs: 12, train_tasks: [sst]}\nsearch: {folds: 5, seeds: 3}"
    )
    history = run(file, skill=lambda _: 0.3).history
    expected = fmean(epoch.score for trial in history.trials.values() for epoch in trial.epochs)
    result = mtsweep.load_run("run")
    assert result.winner["score"] == pytest.approx(expected, abs=0.03)
    assert fmean(result.trials["score"].to_pylist()) > expected + 0.06


def test_a_searchs_macro_f1_is_that_of_a_rounds_predictions(sweep_file, task_file):
    Path("f1.yaml").write_text(
        task_file.read_text()
        .replace("sample/", f"{task_file.parent}/sample/")
        .replace("sst:\n", "sst:\n  metric: macro_f1\n")
    )
    file = sweep_file("tasks: f1.yaml\ntrial: {epochs: 2, train_tasks: [sst]}\nsearch: {folds: 5}")
    sweep = run(file)
    scored = mtsweep.load_run("run").predictions("sst").to_pydict()
    pooled = f1_score(scored["label"], scored["prediction"], average="macro")
    assert mtsweep.load_run("run").winner["score"] == pytest.approx(pooled)
    max(Path("run/ledger").iterdir()).unlink()  # as if it had died before that record
    assert mtsweep.load_run("run").winner["score"] != pytest.approx(pooled)
    assert (run(file).trained, len(sweep.trained)) == ([], 5)
    assert mtsweep.load_run("run").winner["score"] == pytest.approx(pooled)


def test_the_model_that_is_kept_is_not_that_of_one_folds_lucky_epoch(sweep_file):
    scores = {0: [0.9, 0.6], 1: [0.1, 0.7], 2: [0.1, 0.5]}
    sweep = OfflineSweep(sweep_file("trial: {epochs: 2}\nsearch: {folds: 3}"))
    sweep.mock(lambda settings, epoch: scores[settings["seed"]][epoch - 1])
    assert (
        trials_with_weights()
        == {sweep.trained[1]}
        == {mtsweep.load_run("run").winner["best_trial"]}
    )


def test_a_round_that_is_not_whole_stays_out_of_the_mean(sweep_file):
    file = sweep_file("trial: {epochs: 1}\nsearch: {folds: 2, seeds: 2}")
    OfflineSweep(file).mock(lambda settings, _: settings["seed"] % 2, trials=3)
    assert mtsweep.load_run("run").winner["score"] == 0.5


def test_an_ablation_tunes_and_compares_in_whole_rounds(sweep_file):
    file = sweep_file(
        "tasks: sample\ntrial: {pooling: cls, epochs: 1}\nsearch: {folds: 3}\n"
        "ablation: {tune: {lr: [0.1, 0.2]}, steps: {pooling: {mean: {pooling: mean}}}}"
    )
    sweep = run(file)
    row = verdicts(sweep)["mean"]
    assert (row.verdict, row.seeds, row.trials, len(row.by_trial)) == ("better", 2, 6, 6)
    tuning = Counter(each.fold for each in sweep.history.trials.values() if each.role == "tuning")
    assert tuning == dict.fromkeys(range(3), 4)
    assert sweep.plan.trials == 12 + 2 * 6


def test_folds_are_part_of_a_trials_id_and_one_fold_is_none(sweep_file):
    plans = [make_plan(load_sweep(str(sweep_file()), [f"search.folds={n}"])) for n in (1, 2, 3)]
    plans.append(make_plan(load_sweep(str(sweep_file()))))
    one, two, three, unset = (e.resolve(e.sweep.trial, "fp32").trial_id for e in plans)
    assert one == unset and len({one, two, three}) == 3
