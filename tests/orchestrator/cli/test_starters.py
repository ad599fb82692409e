"""The search and the ablation that `mtsweep init` writes, on model-written files."""

import json
import re
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch
from every_kind import answers, conll, filler, sentence, write_masked_lm
from offline import OfflineSweep
from ruamel.yaml import YAML

from mtmodel.training.loop import batch_sampler_of
from orchestrator.cli import main
from orchestrator.cli.starters.encoders import ENGLISH, MULTILINGUAL
from orchestrator.cli.starters.machine import LayerPace, Machine
from orchestrator.plan.estimate import reserve_for
from orchestrator.plan.plan import make_plan
from orchestrator.plan.resources import Node
from orchestrator.spec.options import as_seconds
from orchestrator.spec.sweep import load_sweep
from orchestrator.views.terminal.plan_view import _notes

STARTERS = ("sweep.yaml", "ablation.yaml")
REAL_MACHINE = Machine.here


def machine(flops=2.5e11, gpu_memory=0, memory=32e9, disk=1e12):
    def pace(width, _):
        scoring = 24 * width**2 / flops
        return LayerPace(3 * scoring, scoring, update=250 / flops)

    return Machine(Node(2, int(gpu_memory > 0), memory), gpu_memory, disk, pace)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Sets the machine that `init` finds."""
    monkeypatch.chdir(tmp_path)

    def use(**keys):
        monkeypatch.setattr(Machine, "here", lambda _: machine(**keys))

    use()
    return use


@pytest.fixture
def plans(bert):
    """Both starters, taken as far as a sweep goes before it trains."""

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
    search, ablation = plans(*files, "--time", "1d")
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


@pytest.mark.parametrize(("rows", "epochs", "grace"), [(200, 20, 1), (2000, 10, 5)])
def test_a_tagger_gets_enough_steps_and_no_pooling(plans, rows, epochs, grace):
    search, ablation = plans(write_tags(rows), "--time", "1d")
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


def drafted(folder, *arguments):
    assert main(["init", folder, *arguments]) == 0
    return [load_sweep(f"{folder}/{name}") for name in STARTERS]


def write_texts(name, texts, rows):
    lines = (f"{texts[n % len(texts)]} {n},{'ab'[n % 2]}\n" for n in range(rows))
    Path(name).write_text("text,label\n" + "".join(lines), encoding="utf-8")
    return name


REVIEW = "This kettle boils the water quickly and I would gladly buy it again for my mother"
GERMAN = "Der Wasserkocher ist leider schon nach zwei Tagen kaputt gegangen"


def rung(sweep):
    return [each.name for each in ENGLISH].index(sweep.trial["encoder"])


def test_more_time_buys_a_larger_encoder_with_its_own_rates():
    file = write_texts("a.csv", [REVIEW], 8000)
    found = [drafted(time, file, "--time", time)[0] for time in ("2m", "6m", "12m", "30m", "3h")]
    assert [*map(rung, found)] == [0, 1, 2, 3, 4]
    assert [each.trial["lr"] for each in found] == [each.lr for each in ENGLISH]
    assert [each.search.time for each in found] == [120, 360, 720, 1800, 10800]


def test_the_time_that_is_named_for_the_next_encoder_brings_it(capsys):
    file = write_texts("a.csv", [REVIEW], 8000)
    before, _ = drafted("first", file, "--time", "5m")
    time, name = re.search(r"--time (\w+), it would have (\S+)\.", capsys.readouterr().out).groups()
    assert drafted("second", file, "--time", time)[0].trial["encoder"] == name
    assert name == ENGLISH[rung(before) + 1].name


def test_more_rows_get_a_smaller_encoder_and_fewer_passes():
    small, large = (
        drafted(f"with-{rows}", write_texts(f"{rows}.csv", [REVIEW], rows), "--time", "15m")[0]
        for rows in (500, 40_000)
    )
    assert rung(small) > rung(large) and small.trial["epochs"] > large.trial["epochs"]


def test_the_hardware_decides_too(here):
    file, found = write_texts("a.csv", [REVIEW], 8000), []
    gpu = {"flops": 2e14, "gpu_memory": 80e9}
    for number, keys in enumerate([{}, gpu, gpu | {"gpu_memory": 6e9}, gpu | {"disk": 7e9}]):
        here(**keys)
        found.append(rung(drafted(f"on-{number}", file, "--time", "12m")[0]))
    assert found == [2, 4, 3, 2]


def test_the_smallest_encoder_gets_micro_batches_where_a_step_has_no_room(here):
    file = write_texts("a.csv", [f"{GERMAN} " * 40], 100)
    assert drafted("roomy", file, "--time", "1m")[0].workers.micro_batch_size is None
    here(memory=8e9)
    assert drafted("tight", file, "--time", "1m")[0].workers.micro_batch_size == 2


def test_too_little_time_caps_the_steps_and_says_so(here, capsys):
    here(flops=5e9)
    search, _ = drafted("short", write_texts("a.csv", [REVIEW], 20_000), "--time", "2m")
    assert rung(search) == 0 and search.trial["steps_per_epoch"] < 500
    assert "too little time" in capsys.readouterr().out


def test_folds_give_way_before_the_encoder_becomes_the_smallest(here):
    here(flops=1.25e11)
    search, _ = drafted("short", write_texts("a.csv", [REVIEW], 1500), "--time", "2m")
    assert (rung(search), search.search.folds) == (1, 1)
    assert "too little time for each trial" in Path("short/sweep.yaml").read_text()


def test_the_ablation_is_made_cheaper_only_where_it_would_not_fit():
    file = write_texts("a.csv", [REVIEW], 8000)
    search, ablation = drafted("short", file, "--time", "30m")
    assert rung(ablation) < rung(search)
    assert ablation.trial["lr"] == ENGLISH[rung(ablation)].lr
    search, ablation = drafted("long", file, "--time", "30d")
    assert ablation.trial == search.trial


@pytest.mark.parametrize(
    ("texts", "encoders"),
    [
        ([REVIEW], ENGLISH),
        (["cheap red shoes", "pizza near me", "hotel paris", "usb cable for the car"], ENGLISH),
        ([GERMAN], MULTILINGUAL),
        ([REVIEW] * 4 + [GERMAN], MULTILINGUAL),
        (["billige rote Schuhe", "sehr gut so", "nie wieder kaufen"], MULTILINGUAL),
        (["这个水壶的质量很好我非常满意", "物流太慢了再也不买了"], MULTILINGUAL),
    ],
)
def test_the_encoder_suits_the_language(texts, encoders):
    search, _ = drafted("new", write_texts("a.csv", texts, 200))
    assert search.trial["encoder"] in [each.name for each in encoders]


@pytest.mark.parametrize(("repeats", "length"), [(1, 128), (12, 256), (60, 512)])
def test_the_length_covers_the_texts(repeats, length):
    search, _ = drafted("new", write_texts("a.csv", [f"{REVIEW} " * repeats], 100))
    assert search.trial["max_length"] == length


def test_a_larger_task_has_more_of_each_step(plans):
    files = write_texts("large.csv", [REVIEW], 8000), write_texts("small.csv", [REVIEW], 1000)
    tasks = plans(*files)[0].survey.distinct[0].config.tasks
    assert (tasks["large"].batch_size, tasks["small"].batch_size) == (26, 6)
    assert tasks["large"].weight > 1 > tasks["small"].weight


def test_a_file_too_large_to_load_is_sized_by_its_cells(monkeypatch):
    file = write_texts("a.csv", [REVIEW], 8000)
    loaded, _ = drafted("loaded", file)
    monkeypatch.setattr("orchestrator.cli.draft.loading._MOST_ROWS_LOADED", 100)
    assert drafted("unloaded", file)[0].trial == loaded.trial


def test_a_corpus_of_long_documents_gets_no_more_steps_than_a_trial(plans, tmp_path):
    Path("corpus.txt").write_text("".join(f"{REVIEW} {n}. " * 300 + "\n" for n in range(120)))
    files = "corpus.txt", write_texts("a.csv", [REVIEW], 200)
    config = plans(*files, encoder=write_masked_lm(tmp_path / "lm"))[0].survey.distinct[0].config
    first, rest = (len(batch_sampler_of(e).steps(range(1, e.epochs + 1))) for e in config.stages)
    assert first <= rest


def test_a_ranking_whose_rows_nearly_all_begin_a_list_gets_a_smaller_encoder():
    found = []
    for name, grade in (("one", lambda n: int(n == 0)), ("graded", lambda n: min(n, 4))):
        rows = (
            f"which kettle is number {query},{REVIEW} {query} {n},{grade(n)}\n"
            for query in range(300)
            for n in range(10)
        )
        Path(f"{name}.csv").write_text("query,passage,relevance\n" + "".join(rows))
        search, _ = drafted(name, f"{name}.csv")
        assert search.task_set.specs[name].kind == "ranking"
        found.append(rung(search))
    assert found[0] > found[1]


def test_the_trials_end_before_the_time_that_a_sweep_keeps_for_its_outputs(here, capsys):
    here(flops=2e14, gpu_memory=80e9)
    file = write_texts("a.csv", [REVIEW], 7000)
    search, _ = drafted("new", file, "--time", "150s")
    planned = re.search(r"in about (\w+)\.", capsys.readouterr().out)[1]
    assert as_seconds(planned) + reserve_for(4 * ENGLISH[rung(search)].parameters) <= 150


def test_the_trials_that_run_together_have_room_for_long_texts(here):
    here(memory=40e9)
    file = write_texts("a.csv", [f"{REVIEW} " * 40], 100)
    search, _ = drafted("new", file, "--time", "30d")
    assert rung(search) == 3
    here(memory=30e9)  # enough for one of them
    assert rung(drafted("less", file, "--time", "30d")[0]) == 2


def test_an_ablation_overruns_rather_than_judge_an_untrained_model(here, capsys):
    here(disk=1e9)  # so that the search has the smallest encoder too
    search, ablation = drafted("new", write_texts("a.csv", [GERMAN], 3000), "--time", "10m")
    assert "steps_per_epoch" not in ablation.trial and ablation.trial["epochs"] == 2
    assert search.trial["epochs"] > 2 and "remove its `trial`" in capsys.readouterr().out
    own = YAML(typ="safe", pure=True).load(file := Path("new/ablation.yaml"))
    assert "it needs about" in file.read_text()
    # Under `extends: run`, the time stays, and so does the winner's rate on the same encoder.
    assert own["search"]["time"] == "10m" and "lr" not in own["trial"]


def test_a_batch_size_that_reaches_no_task_is_named(bert, capsys):
    files = write_texts("large.csv", [REVIEW], 200), write_texts("small.csv", [REVIEW], 50)
    drafted(".", *files)
    keys = f"trial.encoder={bert}", "trial.lr=1e-3"
    for more, count in (((), 0), (("trial.batch_size=8",), 1)):
        notes = _notes(make_plan(load_sweep("sweep.yaml", [*keys, *more])))
        assert sum("batch_size does not reach large, small" in each for each in notes) == count


def test_a_full_gpu_is_refused_before_anything_is_written(monkeypatch, capsys):
    def overflow(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Machine, "here", REAL_MACHINE)
    monkeypatch.setattr("orchestrator.cli.starters.machine._time_layer", overflow)
    assert main(["init", "new", "--time", "5m"]) == 2
    assert "CUDA_VISIBLE_DEVICES" in capsys.readouterr().err and not Path("new").exists()


@pytest.mark.parametrize(("time", "remedy"), [("30", "with its unit"), ("5s", "at least 1m")])
def test_a_bad_time_is_refused_before_anything_is_written(time, remedy, capsys):
    assert main(["init", "new", "--time", time]) == 2
    assert remedy in capsys.readouterr().err and not Path("new").exists()
