"""`class_weights` and `threshold` as trial keys."""

import csv
import json
from pathlib import Path

import jsonschema
import pytest
from offline import OfflineSweep, by_lr, results
from ruamel.yaml import YAML
from support import distance, weights_of

import mtsweep
from mtmodel.common.errors import InputError
from orchestrator.cli import main
from orchestrator.plan.label_settings import passed_over
from orchestrator.plan.plan import make_plan
from orchestrator.run.collector import _write_tables
from orchestrator.spec.schema import sweep_schema
from orchestrator.spec.sweep import load_sweep

KINDS = {"mail": "classification", "topic": "classification", "tags": "multilabel"}
KINDS["size"] = "regression"


def write_tasks(**own):
    for file, rows in (("a.csv", range(40)), ("b.csv", range(40, 64))):
        lines = (
            f"the film {'is good ' * (n % 7)}{n},{'ham' if n % 4 else 'spam'},{'aabcb'[n % 5]},"
            f"{'x' if n % 3 else 'x|y'},{n % 6}\n"
            for n in rows
        )
        Path(file).write_text("text,mail,topic,tags,size\n" + "".join(lines))
    shared = {"text": "text", "train": "a.csv", "dev": "b.csv"}
    tasks = {
        name: shared | {"kind": kind, "label": name} | own.get(name, {})
        for name, kind in KINDS.items()
    }
    tasks["mail"] = {"positive": "spam"} | tasks["mail"]
    Path("own.yaml").write_text(json.dumps(tasks))


@pytest.fixture
def study(sweep_file):
    def write(text="", name="study", **own):
        write_tasks(**own)
        return sweep_file(f"tasks: own.yaml\n{text}", name)

    return write


@pytest.fixture
def resolved(study):
    def of(*settings, **own):
        plan = make_plan(load_sweep(str(study(**own)), [f"trial.{each}" for each in settings]))
        return plan.resolve(plan.sweep.trial, "fp32")

    return of


@pytest.mark.parametrize(
    ("key", "value", "takers"),
    [
        ("class_weights", "balanced", ["mail", "topic", "tags"]),
        ("class_weights", {"spam": 5}, ["mail"]),
        ("class_weights", {"y": 3}, ["tags"]),
        ("threshold", 0.3, ["mail", "tags"]),
        ("threshold", 0.5, ["tags"]),
        ("threshold", "auto", ["mail"]),
    ],
)
def test_a_task_key_and_a_trial_key_give_one_id(resolved, key, value, takers):
    wanted = resolved(**{name: {key: value} for name in takers}).trial_id
    setting = f"{key}={json.dumps(value)}"
    assert resolved(setting).trial_id == wanted != resolved().trial_id
    assert resolved(*(f"per_task.{name}.{setting}" for name in takers)).trial_id == wanted


def test_a_tasks_own_value_stands_until_a_trial_key_beats_it(resolved):
    own = {"mail": {"class_weights": "balanced", "threshold": 0.2}, "tags": {"threshold": 0.2}}

    def mail(*settings):
        labels = resolved(*settings, **own).config.tasks["mail"].labels
        return labels.weights, labels.threshold

    assert mail() == (pytest.approx((2 / 3, 2)), 0.2)
    assert mail("class_weights={y: 2}") == mail()
    assert mail("class_weights=none", "per_task.mail.class_weights=task") == mail()
    assert mail("class_weights=none", "per_task.mail.class_weights.spam=5") == ((0.5, 2.5), 0.2)
    plain = resolved().trial_id
    assert resolved(mail={"class_weights": "none"}).trial_id == plain
    for word in ("null", "none"):
        assert resolved(f"class_weights={word}", "threshold=null", **own).trial_id == plain


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trial: {class_weights: {spma: 5}}", r"(?s)trial\.class_weights: no trained.*mean 'spam'"),
        ("trial: {threshold: 0.3, train_tasks: [topic, size]}", "threshold: no trained task"),
        ("space: {per_task.size.class_weights: [null, balanced]}", "size: it is not for `kind: r"),
        ("space: {per_task.topic.threshold: {low: 0.1, high: 0.9}}", "has 3 classes"),
        ("space: {threshold: {low: 0.1, high: auto}}", "only numbers have ranges"),
        ("space: {threshold: {low: 0, high: 1}}", "a probability between 0 and 1"),
        ("space: {class_weights: [none, null]}", "lists a choice twice"),
        ("trial: {class_weights: {spam: 0}}", r"study\.yaml:3: .*weights above 0"),
        ("ablation: {steps: {a: {b: {per_task.topic.threshold: auto}}}}", r"a\.b\.per_task\.topic"),
        ("ablation: {steps: {a: {b: {lr: 1}}}, tune: {class_weights: [{z: 2}]}}", r"tune\.class_w"),
        ("ablation: {steps: {a: {b: {lr: 1}}}, tune: {threshold: {times: [2]}}}", "List its val"),
    ],
)
def test_what_no_task_can_take_is_refused(study, text, message):
    with pytest.raises(InputError, match=message):
        make_plan(load_sweep(str(study(text))))


def test_the_plan_names_a_task_that_is_passed_over(study):
    file = study("trial: {threshold: 0.3, class_weights: balanced}", mail={"positive": None})
    plan = make_plan(load_sweep(str(file)))
    assert [note.partition(" wherever")[0] for note in passed_over(plan.sweep, plan.tasks)] == [
        f"{name} keeps its own `threshold`" for name in ("mail", "topic")
    ]


def test_words_numbers_and_mappings_reach_the_tables_and_the_next_run(study, sweep_file):
    file = study(
        "space: {class_weights: [null, balanced, {spam: 5}], threshold: [auto, 0.3],"
        " per_task.tags.class_weights: {y: 2}}\nsearch: {method: grid}"
    )
    jsonschema.validate(YAML(typ="safe", pure=True).load(file), sweep_schema())

    def score(settings, epoch):
        return 0.4 * (settings["class_weights"] == {"spam": 5}) + (settings["threshold"] == 0.3) / 2

    sweep = OfflineSweep(file, "trial.epochs=1").mock(score)
    assert OfflineSweep(file, "trial.epochs=1").mock(score).trained == []
    _write_tables(sweep.folder, sweep.history)  # a mocked sweep collects nothing
    wanted = {(w, t) for w in ("none", "balanced", '{"spam": 5.0}') for t in ("auto", "0.3")}
    board = csv.DictReader(Path("run/leaderboard.csv").read_text().splitlines())
    for rows in (results(), board, mtsweep.load_run("run").leaderboard.to_pylist()):
        assert {(row["params.class_weights"], row["params.threshold"]) for row in rows} == wanted
    Path("next.yaml").write_text("extends: run")
    following = OfflineSweep("next.yaml", out="next").mock(score)
    assert following.trained == [results()[0]["trial"]]


def test_a_search_starts_from_the_tasks_own_values(study):
    space = "{class_weights: [none, {ham: 2}, balanced], per_task.mail.threshold: %s}"
    own = {"class_weights": "balanced"}
    own = {"mail": own | {"threshold": 0.25}, "topic": own, "tags": own}
    file = study("space: " + space % "{low: 0.1, high: 0.9}", **own)
    first, second = OfflineSweep(file, "search.trials=2").mock(by_lr).points()
    assert first == {"class_weights": "balanced", "per_task.mail.threshold": 0.25}
    assert 0.1 < second["per_task.mail.threshold"] < 0.9 and second != first


def test_arms_that_set_them_can_be_added_to_a_finished_run(study):
    text = "search: {seeds: 1}\ntrial: {epochs: 1}\nablation: {steps: {a: {cls: {pooling: cls}%s}}}"

    def train(arms):
        file = study(text % arms, mail={"class_weights": "balanced"})
        return OfflineSweep(file).mock(by_lr, predict=lambda _, epoch, task: task.dev.targets)

    assert len(train("").trained) == 2
    grown = train(", plain: {class_weights: null}, low: {per_task.mail.threshold: 0.2}")
    assert len(grown.trained) == 2
    assert {each.arm for each in grown.history.effects} == {"cls", "plain", "low"}


def test_an_arm_may_train_only_tasks_that_have_no_classes(study):
    arms = (
        "ablation: {steps: {alone: {size: {train_tasks: [size]}}}, tune: {threshold: [0.2, 0.4]}}"
    )
    plan = make_plan(load_sweep(str(study(arms)), ["trial.class_weights=balanced"]))
    assert sorted(len(each.config.tasks) for each in plan.survey.distinct) == [1, 4, 4]


def test_class_weights_move_the_predictions_towards_their_class(lab):
    def train(weights):
        return lab.train({"train_tasks": ["para"], "lr": 2e-2, "class_weights": weights})

    def share_of_ones(training):
        return training.checkpoints.predictions(1)["para"].values.mean()

    assert [share_of_ones(train({label: 100})) for label in "01"] == [0, 1]
    assert distance(weights_of(train("none")), weights_of(train({"1": 1}))) < 1e-6


@pytest.mark.slow
def test_a_model_decides_by_its_trials_threshold_and_not_by_a_kept_heads(study, capfd):
    file = study("trial: {train_tasks: [mail], epochs: 1}", mail={"threshold": 0.99})
    runs = {
        "own": ([], "ham", 0.75),
        "low": (["trial.threshold=0.01"], "spam", 0.25),
        "kept": (["trial.encoder=low/best", "trial.threshold=0.98"], "ham", 0.75),
    }
    for out, (settings, label, accuracy) in runs.items():
        sweep = OfflineSweep(file, *settings, out=out).train()
        found = mtsweep.load_model(out).predict("mail", sweep.plan.tasks["mail"].dev.texts[0])
        assert {each.label for each in found} == {label}
        capfd.readouterr()
        assert main(["evaluate", out, "b.csv", "--json"]) == 0
        assert json.loads(capfd.readouterr().out)["mail"]["value"] == accuracy
        assert results(out)[0]["dev.mail"] == accuracy
    (resolved,) = sweep.plan.survey.distinct
    assert sweep.plan.heads[resolved.encoder].kept(resolved.config) == ["mail"]
