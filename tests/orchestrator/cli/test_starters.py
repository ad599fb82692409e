"""The search and the ablation that `mtsweep init` writes, on model-written files."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from every_kind import answers, conll, filler, sentence, write_masked_lm
from offline import OfflineSweep
from ruamel.yaml import YAML

from orchestrator.cli import main
from orchestrator.plan.plan import make_plan
from orchestrator.spec.sweep import load_sweep

STARTERS = ("sweep.yaml", "ablation.yaml")


@pytest.fixture
def plans(tmp_path, monkeypatch, bert):
    """Both starters, taken as far as a sweep goes before it trains."""
    monkeypatch.chdir(tmp_path)

    def of(*files, choice=("", ""), encoder=bert):
        assert main(["init", ".", *files]) == 0
        Path("tasks.yaml").write_text(Path("tasks.yaml").read_text().replace(*choice))
        schema = json.loads(Path("sweep.schema.json").read_text())
        for name in STARTERS:
            jsonschema.validate(YAML(typ="safe", pure=True).load(Path(name)), schema)
        settings = [f"trial.encoder={encoder}", "trial.lr=1e-3"]  # a fixed rate is quick to plan
        return [make_plan(load_sweep(name, settings)) for name in STARTERS]

    return of


def write(name, labels, header="text,label", first=0):
    rows = (f"kettle number {n} is good,{label}\n" for n, label in enumerate(labels, first))
    Path(name).write_text(f"{header}\n{''.join(rows)}")
    return name


def arms(plan):
    return {step: list(own) for step, own in plan.sweep.ablation.steps.items()}


@pytest.mark.parametrize(
    ("train", "dev", "folds", "prunes"),
    [(1000, 0, 5, False), (2000, 0, 3, True), (100, 624, 5, False), (100, 626, 1, True)],
)
def test_few_dev_rows_get_folds(plans, train, dev, folds, prunes):
    files = [write("a-train.csv", "ab" * (train // 2))]
    files += [write("a-dev.csv", "ab" * (dev // 2), first=train)] if dev else []
    search, ablation = plans(*files)
    assert (search.sweep.search.folds, search.sweep.search.prunes) == (folds, prunes)
    assert ablation.sweep.search.folds == 5
    assert arms(ablation) == {"pooling": ["cls", "mean"], "head": ["two_layers"]}


@pytest.mark.parametrize(("rare", "folds"), [(4, 3), (2, 1)])
def test_no_more_folds_than_the_rarer_class_can_fill(plans, rare, folds):
    write("a-train.csv", "a" * 40 + "b" * (rare - 1))
    write("a-dev.csv", "aaab", first=100)
    assert [each.sweep.search.folds for each in plans("a-train.csv", "a-dev.csv")] == [folds] * 2


def test_no_folds_where_texts_chain(plans):
    for name, rows in (("a-train.csv", range(60)), ("a-dev.csv", range(60, 80))):
        pairs = (f"is it kettle {n},is it kettle {n + 1},{n % 2}\n" for n in rows)
        Path(name).write_text("question1,question2,label\n" + "".join(pairs))
    assert [each.sweep.search.folds for each in plans("a-train.csv", "a-dev.csv")] == [1, 1]
    assert "could not cut" in Path("sweep.yaml").read_text()


def test_folds_save_a_file_whose_dev_part_has_one_label(plans):
    write("a-train.csv", "aaab" * 10)
    write("a-dev.csv", "aaa", first=100)
    assert plans("a-train.csv", "a-dev.csv")[0].sweep.search.folds == 5
    assert "a sweep with no folds, will refuse" in Path("tasks.yaml").read_text()


@pytest.mark.parametrize("label", ["rating", "topic"])
def test_the_starters_suit_either_side_of_an_open_choice(plans, label):
    labels = [f"{n % 4 + n / 1000},{'aab'[n % 3]}" for n in range(120)]
    file = write("a.csv", labels, "text,rating,topic")
    kind = {"rating": "regression", "topic": "classification"}[label]
    keys = "kind: {choose: [classification, regression]}\n  text: [text]\n  label: %s"
    settled = (keys % label).replace("{choose: [classification, regression]}", kind)
    found = plans(file, choice=(keys % "{choose: [rating, topic]}", settled))
    assert [each.sweep.search.folds for each in found] == [5, 5]


def test_the_arms_suit_the_tasks_and_each_differs_from_the_base(plans):
    files = [write("skewed.csv", "aaab" * 30), write("null.csv", "aaaaabbb" * 20)]
    files += [write(f"even{size}.csv", "ab" * size) for size in (70, 100)]
    _, plan = plans(*files)
    steps = plan.sweep.ablation.steps
    assert steps["class_weights"] == {
        "none": {"class_weights": "none"},
        "balanced": {"per_task.null.class_weights": "balanced"},
    }
    assert set(steps["alone"]) == {"skewed", "null", "even70"}
    assert plan.configurations == len(plan.sweep.ablation.arms)  # the base is the arm `mean`


def test_the_samples_ablation_runs_on_the_winner_of_its_quick_search(plans, bert):
    search, ablation = plans()
    assert (search.trials, ablation.sweep.search.folds) == (2, 5)
    assert arms(ablation)["alone"] == ["sst", "para", "sts"] and "pairs" in arms(ablation)
    OfflineSweep("sweep.yaml", f"trial.encoder={bert}", "trial.lr=0.5").mock(
        lambda settings, epoch: 0.5 * (settings["pooling"] == "cls")
    )
    file = Path("ablation.yaml")
    file.write_text(file.read_text().replace("extends: sweep.yaml", "extends: run"))
    sweep = OfflineSweep(file, out="ablation-run").mock(lambda *_: 0.5, trials=0).plan.sweep
    assert (sweep.trial["pooling"], sweep.trial["lr"], sweep.search.seeds) == ("cls", 0.5, "auto")


def write_tags(rows):
    random = np.random.default_rng(0)
    Path("names.conll").write_text(conll(sentence(random) for _ in range(rows)))
    return "names.conll"


@pytest.mark.parametrize(("rows", "epochs", "grace"), [(200, 20, 1), (2000, 8, 4)])
def test_a_tagger_gets_enough_steps_and_no_pooling(plans, rows, epochs, grace):
    search, ablation = plans(write_tags(rows))
    assert (search.sweep.trial["epochs"], search.sweep.search.grace) == (epochs, grace)
    assert "pooling" not in Path("sweep.yaml").read_text()
    assert arms(ablation) == {"head": ["two_layers"]}


def test_a_ranking_tries_its_losses_and_counts_its_dev_rows_in_queries(plans):
    random = np.random.default_rng(0)
    for split in ("train", "dev"):
        Path(f"qa-{split}.csv").write_text(answers(random, 200))
    search, ablation = plans("qa-train.csv", "qa-dev.csv")
    losses = {each.config.tasks["qa"].loss for each in search.survey.distinct}
    assert (losses, search.sweep.search.folds) == ({"bce", "listwise"}, 5)
    assert arms(ablation)["loss"] == ["bce", "listwise"]
    assert not search.survey.impossible and not ablation.survey.impossible


def test_masked_lm_comes_first_and_is_ablated_but_not_scored(plans, tmp_path):
    random = np.random.default_rng(1)
    Path("corpus.txt").write_text("".join(" ".join(filler(random)) + "\n" for _ in range(200)))
    files = "corpus.txt", write_tags(200), write("mood.csv", "ab" * 60)
    search, ablation = plans(*files, encoder=write_masked_lm(tmp_path / "lm"))
    for each in search.survey.distinct:
        assert [[*stage.tasks] for stage in each.config.stages] == [["corpus"], ["mood", "names"]]
    assert arms(ablation)["alone"] == ["names", "mood"]
    (without,) = (e.config for e in ablation.survey.distinct if not e.config.pretraining)
    assert [*without.tasks] == ["mood", "names"]
