"""A copy of a run folder and of the data are enough to train the same trials again."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from offline import InProcess, OfflineSweep

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from mtmodel.config.plugins import Plugin
from orchestrator.cli import main
from orchestrator.run.folder import RunFolder
from orchestrator.run.reproduce import commands_to_reproduce
from orchestrator.spec import shipped
from orchestrator.spec.document import as_yaml
from orchestrator.spec.saving import data_folder, sweep_keys, task_set_keys
from orchestrator.spec.sweep import load_sweep
from orchestrator.spec.task_set import read_task_set

PLUGIN = """
from mtmodel.nn.pooling import POOLINGS

POOLINGS.register("own")(POOLINGS["mean"])
"""


def by_lr(settings, epoch):
    return settings["lr"]


def same_guess(settings, epoch, task):
    return task.dev.targets[::-1]


def lines_for(run):
    folder = RunFolder(Location.of(run))
    return commands_to_reproduce(folder, folder.history())


@pytest.fixture
def project(tmp_path, task_file, bert, monkeypatch):
    """The current folder, with everything that a sweep reads."""
    folder = tmp_path / "it's: mine"
    shutil.copytree(task_file.parent, folder / "tasks")
    shutil.copytree(bert, folder / "bert")
    (folder / "base.yaml").write_text(
        "tasks: tasks/small.yaml\ntrial: {encoder: bert, epochs: 1, lr: 1e-2}"
    )
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def colleague(project, tmp_path, monkeypatch):
    """Runs the command in a copy, with the project gone, on hardware that prefers bf16."""

    def run_again(**mocked):
        theirs = tmp_path / "theirs"
        for name, new in (("run", "run"), ("tasks/sample", "data"), ("bert", "encoder")):
            shutil.copytree(project / name, theirs / new)
        monkeypatch.chdir(theirs / "run")
        shutil.rmtree(project)
        *comments, command = lines_for(".")
        assert all(line.startswith("# ") for line in comments)
        words = [e.replace(f"{project}/tasks/sample", "../data") for e in shlex.split(command)]
        words = [word.replace(f"{project}/bert", "../encoder") for word in words]
        with patch("orchestrator.cli.sweep.dry_run") as parsed:
            assert words[0] == "mtsweep" and main([*words[1:], "--dry-run"]) == 0
        again = OfflineSweep("")
        again.request = parsed.call_args.args[0]
        with patch.object(InProcess, "best_precision", return_value="bf16"):
            again.mock(by_lr, **mocked)
        assert again.folder.root == Location.of(theirs / "run-again")
        assert again.trained == list(again.history.trials)
        return again

    return run_again


def write(text, name="sweep.yaml"):
    Path(name).write_text(text)
    return name


@pytest.mark.slow
def test_a_search_that_started_from_a_run_and_grew_gives_the_same_trials(colleague):
    file = write(
        "extends: base.yaml\nsearch: {trials: 3, time: 1h}\n"
        "space: {pooling: [cls, own], optimizer: {sgd: {lr: {low: 0.01, high: 0.9}}, adamw: }}"
    )
    plugins = [write(PLUGIN, "own.py")]
    try:
        OfflineSweep(file, out="earlier", plugins=plugins).mock(by_lr)
        options = "search.start_from=earlier", "search.seed=7", "search.trials=4"
        OfflineSweep(file, *options, plugins=plugins).mock(by_lr)
        wider = "space.pooling=[cls, own, max]", "search.trials=50"
        sweep = OfflineSweep(file, *options, *wider, plugins=plugins).mock(by_lr, trials=3)
        assert any(trial.taken_from for trial in sweep.history.trials.values())
        Plugin("own.py", b"").unload()
        assert colleague().trained == list(sweep.history.trials)
    finally:
        Plugin("own.py", b"").unload()


def test_an_ablation_of_a_runs_winner_gives_the_same_trials_and_verdicts(colleague):
    OfflineSweep(write("extends: base.yaml\nspace: {lr: [0.1, 0.2]}"), out="search").mock(by_lr)
    file = write(
        "extends: search\nsearch: {seeds: 2}\n"
        "ablation: {steps: {z: {cls: {pooling: cls, dropout: 0}}, a: {1: {train_tasks: [sst]}}}}"
    )
    sweep = OfflineSweep(file, "trial.dropout=0.2").mock(by_lr, predict=same_guess)
    assert sweep.history.launch.seeds == [3_000_000, 3_000_001]
    again = colleague(predict=same_guess)
    assert again.trained == sweep.trained and again.history.effects == sweep.history.effects


@pytest.mark.parametrize("file", sorted(shipped.SPACES.glob("*.yaml")), ids=lambda file: file.stem)
def test_a_saved_sweep_means_what_its_files_and_options_did(file, tmp_path):
    sweep = load_sweep(str(file), ["search.time=1h0.5s", "workers.timeout=10s"])
    saved = tmp_path / file.name
    saved.write_text(as_yaml({"tasks": sweep.task_set.reference} | sweep_keys(sweep)))
    again = load_sweep(str(saved))
    assert again == sweep and sweep_keys(again) == sweep_keys(sweep)
    assert not sweep.ablation or again.ablation.describe() == sweep.ablation.describe()


def test_deepspeeds_file_is_taken_in_and_trackers_are_left_out(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///secret.db")
    write('{"steps_per_print": 7, "train_batch_size": "auto"}', "zero.json")
    options = ["workers.strategy=zero2", "workers.deepspeed=zero.json", "track=mlflow"]
    keys = sweep_keys(load_sweep("base.yaml", options))
    assert keys["workers"] == {"strategy": "zero2", "deepspeed": {"steps_per_print": 7}}
    assert "track" not in keys


def test_data_paths_start_from_the_folder_that_holds_them_all(project):
    Path("data").mkdir()
    file = write(
        "a:\n  kind: classification\n  text: [[x, y], z]\n  label: l\n  encoding: latin1\n"
        f"  train: ['../data/*/train.csv', {json.dumps(str(project / 'data/b/more.csv'))}]\n"
        "  dev: {file: ../data/all.csv, encoding: utf-8, where: {split: [dev, 1]}}\n"
        "  test: s3://bucket/test.csv\n",
        "tasks/other.yaml",
    )
    task_set = read_task_set(Path(file), None)
    assert data_folder(task_set) == project / "data"
    spec = task_set.specs["a"]
    names = {"train": ["*/train.csv", "b/more.csv"], "dev": ["all.csv"]}
    moved = {
        split: [
            e.model_copy(update={"file": n}) for e, n in zip(getattr(spec, split), own, strict=True)
        ]
        for split, own in names.items()
    }
    saved = read_task_set(Path(write(as_yaml(task_set_keys(task_set)))), None)
    assert saved.specs["a"].model_dump() == spec.model_copy(update=moved).model_dump()


def test_an_edited_file_is_set_aside_and_our_own_is_replaced(project):
    saved = Path("run/reproduce/sweep.yaml")
    for seeds in (1, 2):
        OfflineSweep("base.yaml", f"search.seeds={seeds}").mock(by_lr)
    assert len(list(saved.parent.iterdir())) == 3
    saved.write_text(edited := saved.read_text() + "track: wandb\n")
    OfflineSweep("base.yaml", "search.seeds=3").mock(by_lr)
    assert load_sweep(str(saved)).search.seeds == 3
    assert [each.read_text() for each in saved.parent.glob("sweep.*.yaml")] == [edited]


@pytest.mark.parametrize("out", [[], ["--out", "run"], ["--out=run"]])
def test_without_the_files_the_first_command_gets_a_new_folder(project, out):
    sweep = OfflineSweep("base.yaml")
    command = ["mtsweep", "sweep", *out, "my sweep.yaml", "--set", "trial.lr=1"]
    sweep.request = replace(sweep.request, command=command)
    sweep.mock(by_lr)
    shutil.rmtree("run/reproduce")
    *comments, last = lines_for("run")
    assert last == "mtsweep sweep 'my sweep.yaml' --set trial.lr=1 --out runs/run-again"
    assert "lacks its sweep file" in comments[0]


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("[{lr: 0.3}]", r"start_from.0.lr: 0.3 is not in the space"),
        ("[{}, {pooling: cls}]", "start_from.1.pooling: .* is not in the space"),
        ("[{lr: fast}]", "start_from.0.lr: should be a valid number"),
        ("[a, b]", "is a run folder, or a list of configurations"),
    ],
)
def test_listed_configurations_must_be_in_the_space(project, listed, message):
    with pytest.raises(InputError, match=message):
        load_sweep("base.yaml", ["space.lr=[0.1, 0.2]", f"search.start_from={listed}"])
