"""An exported model as the encoder of another sweep."""

import io
import shutil
from pathlib import Path

import pytest
from matrix import Case, run_group
from offline import OfflineSweep, results
from rich.console import Console
from safetensors.torch import load_file, save_file

import mtsweep
from mtmodel.common.errors import InputError
from mtmodel.config.execution import Execution
from orchestrator.plan.definition import definition_of
from orchestrator.plan.plan import make_plan
from orchestrator.run.folder import choose_folder
from orchestrator.spec.sweep import load_sweep
from orchestrator.views.terminal.plan_view import Costs, show_plan

STILL = ["trial.encoder=first/best", "trial.lr=1e-9", "trial.seed=1", "trial.epochs=1"]
TEXTS = ["a fine film", "a dull and slow story"]


def first_model(file):
    OfflineSweep(file, "trial.epochs=1", out="first").train()
    return results("first")[0]


def plan_of(file, *overrides):
    return make_plan(load_sweep(str(file), [*STILL, *overrides]))


def shown(plan):
    console = Console(file=io.StringIO(), width=300)
    folder = choose_folder("other", "other", definition_of(plan))
    show_plan(console, plan, folder, None, Costs(0, 1, None), verbose=False)
    return console.file.getvalue()


def assert_predicts_the_same(task, texts=TEXTS):
    old, new = (mtsweep.load_model(f"{run}/best").predict(task, texts) for run in ("first", "run"))
    for was, now in zip(old, new, strict=True):
        assert now.label == pytest.approx(was.label, abs=1e-4)
        assert now.probabilities == pytest.approx(was.probabilities, abs=1e-5)


@pytest.mark.parametrize(
    ("trial", "changes"),
    [
        ("{}", []),
        ("{head_layers: 2, pair: enhanced, pooling: cls}", ["trial.dropout=0.3"]),
        ("{norm: pre}", []),
        ("{}", ["trial.per_task.sst.loss=ordinal"]),
    ],
)
def test_with_no_learning_it_scores_what_it_scored(sweep_file, trial, changes):
    file = sweep_file(f"trial: {trial}")
    first = first_model(file)
    OfflineSweep(file, *STILL, *changes).train()
    assert results()[0]["score"] == pytest.approx(first["score"], abs=1e-4)
    assert_predicts_the_same("sst")
    assert_predicts_the_same("sts", [TEXTS, TEXTS[::-1]])


def test_a_head_is_found_by_its_name_among_other_tasks(sweep_file):
    first_model(sweep_file())
    OfflineSweep(sweep_file(), *STILL, "trial.train_tasks=[sts]").train()
    assert_predicts_the_same("sts", [TEXTS, TEXTS[::-1]])
    text = shown(plan_of(sweep_file(), "trial.train_tasks=[sts]"))
    assert "sts: kept\n" in text and "sst: left out" in text


def own_task(labels, keys="", name="mood"):
    rows = (f"film number {at},{labels[at % len(labels)]}\n" for at in range(40))
    Path("rows.csv").write_text("text,label\n" + "".join(rows))
    task = f"kind: classification, train: rows.csv, text: text, label: label, {keys}"
    Path("own.yaml").write_text(f"{name}: {{{task}}}\n")
    return "tasks=own.yaml"


def test_a_class_keeps_its_output_when_the_classes_change_places(sweep_file):
    keeps_ce = "trial.per_task.mood.loss=ce"
    tasks = own_task(["bad", "good"], "positive: good")
    OfflineSweep(sweep_file(), tasks, keeps_ce, out="first").train()
    sweep = OfflineSweep(sweep_file(), own_task(["bad", "good"], "positive: bad"), keeps_ce, *STILL)
    sweep.train()
    assert sweep.plan.tasks["mood"].labels.classes == ("good", "bad")
    assert_predicts_the_same("mood")


def test_other_labels_or_another_name_get_a_new_head(sweep_file):
    OfflineSweep(sweep_file(), own_task(["a", "b", "c"]), out="first").train()
    for tasks, expected in (
        (lambda: own_task(["a", "b", "d"]), "mood: new, as the model's has other labels"),
        (lambda: own_task(["a", "b", "c"], name="tone"), "tone: new, as the model has no task"),
    ):
        plan = plan_of(sweep_file(), tasks())
        assert expected in shown(plan)
        assert not plan.heads[plan.sweep.trial["encoder"]].kept(plan.survey.distinct[0].config)


def test_a_head_that_learnt_raw_labels_is_not_read_on_a_fitted_scale(sweep_file):
    def tasks(labels):
        override, file = own_task(labels), Path("own.yaml")
        file.write_text(file.read_text().replace("classification", "regression"))
        return override

    OfflineSweep(
        sweep_file(), tasks([0, 2, 5]), "trial.per_task.mood.loss=mse", out="first"
    ).train()
    for labels, expected in (([0, 2, 5], "mood: kept"), ([0, 20, 900], "on another scale")):
        plan = plan_of(sweep_file(), tasks(labels), "trial.per_task.mood.loss=mse")
        assert expected in shown(plan)


def test_the_plan_says_what_becomes_of_each_head(sweep_file):
    first_model(sweep_file())
    for change, expected in {
        "trial.pooling=cls": "sst: new, as the model's has pooling: mean, not cls",
        "trial.pair=concat": "para: new, as the model's has pair: cross, not concat",
        "trial.head_layers=2": "sts: new, as the model's has head_layers: 1, not 2",
        "trial.per_task.para.loss=mse": "para: new, as the model's has loss: ",
        "trial.norm=pre": "sst: new, as the model's has norm: post, not pre",
        "space.pooling=[mean, max]": "sst: kept, but new where the model's has pooling: mean, not",
    }.items():
        assert expected in shown(plan_of(sweep_file(), change))


def test_a_head_is_in_the_ids_of_the_trials_that_keep_it_and_of_no_others(sweep_file):
    first_model(sweep_file())

    def ids():
        plans = [plan_of(sweep_file(), f"trial.pooling={each}") for each in ("mean", "cls")]
        return [(plan.survey.distinct[0].trial_id, definition_of(plan).entries) for plan in plans]

    before, file = ids(), Path("first/best/heads.safetensors")
    save_file({name: each + 1 for name, each in load_file(file).items()}, "changed")
    shutil.move("changed", file)
    changed = ids()
    file.unlink()
    with pytest.raises(InputError, match=r"lacks heads\.safetensors"):
        ids()
    Path("first/best/settings.json").unlink()
    bare = ids()
    assert before[1] == changed[1] == bare[1]
    assert len({each[0][0] for each in (before, changed, bare)}) == 3
    assert before[0][1] != changed[0][1] != bare[0][1]


def test_pre_norm_weights_never_run_as_a_bert(sweep_file):
    first_model(sweep_file("trial: {norm: pre}"))
    with pytest.raises(InputError, match="was trained with norm: pre"):
        plan_of(sweep_file())


@pytest.mark.slow
def test_every_worker_starts_from_the_heads_under_ddp_and_zero(sweep_file, tmp_path):
    first_model(sweep_file())
    plan, saved = plan_of(sweep_file()), load_file("first/best/heads.safetensors")
    config = plan.resolve(plan.sweep.trial, "fp32").config
    cases = {each: Case(config, Execution(each)) for each in ("ddp", "zero2", "zero3")}
    for ranks in run_group(2, cases, *plan.trial_inputs.values(), tmp_path).values():
        for outcome in ranks:
            for name, tensor in saved.items():
                assert (outcome.weights[f"model.{name}"] - tensor).abs().max() < 1e-6
