from pathlib import Path
from unittest.mock import patch

import pytest
from offline import Killed, ManualSweep, OfflineSweep
from support import distance, saved_weights, weights_of

import mtsweep
from mtmodel.common.storage import Location
from mtmodel.training import pretraining
from mtmodel.training.phase import PhaseTrainer
from orchestrator.views.terminal.plan_view import _notes

FIRST = "trial: {pretrain_tasks: [para], pretrain_lr: 1e-2, epochs: 1, steps_per_epoch: 3}\n"
RATES = "space: {lr: [0.01, 0.02, 0.03]}\nsearch: {pruner: none}"


@pytest.fixture
def phases():
    """The config of each first phase that is trained."""
    with patch.object(pretraining, "Training", wraps=pretraining.Training) as made:
        yield lambda: [call.args[0] for call in made.call_args_list]


def test_the_phase_is_a_trial_whose_encoder_and_heads_are_carried_on(lab):
    first = lab.train({"train_tasks": ["sts"], "epochs": 2, "lr": 1e-2}).model
    settings = {"pretrain_tasks": ["sts"], "pretrain_epochs": 2, "pretrain_lr": 1e-2, "lr": 1e-30}
    later = lab.train(
        settings | {"train_tasks": ["sst", "sts"], "head_lr": 1e-29, "frozen_layers": 1}
    )
    assert distance(later.model.encoder.state_dict(), first.encoder.state_dict()) < 1e-9
    assert (
        distance(later.model.head_of["sts"].state_dict(), first.head_of["sts"].state_dict()) < 1e-9
    )
    for change in ({"pretrain_epochs": 1}, {"pretrain_lr": 2e-2}):
        assert (
            distance(weights_of(lab.train(settings | change)), weights_of(lab.train(settings)))
            > 1e-3
        )
    assert lab.config(settings | {"pretrain_epochs": 0}) == lab.config({"lr": 1e-30})


def test_trials_share_it_for_each_seed_and_it_is_gone_in_the_end(sweep_file, phases):
    done = OfflineSweep(sweep_file(FIRST + RATES), "search.seeds=2").train()
    assert len(done.trained) == 6 and [phase.seed for phase in phases()] == [0, 1]
    assert all(trial.best.dev.keys() == {"sst", "sts"} for trial in done.history.trials.values())
    assert not Path("run/phases").exists()
    assert "it was trained on para" in Path("run/best/README.md").read_text()


def test_one_that_no_other_trial_needs_is_deleted_at_once(sweep_file, phases):
    space = "space: {dropout: {low: 0.1, high: 0.5}}\nsearch: {trials: 3, method: random}"
    OfflineSweep(sweep_file(FIRST + space)).train(epochs=2)
    assert len(phases()) == 3 and len([*Path("run/phases").iterdir()]) == 1


def test_a_phase_that_diverges_is_tried_once(sweep_file, phases):
    done = OfflineSweep(sweep_file(FIRST + RATES), "trial.pretrain_lr=1e30").train()
    causes = [trial.cause for trial in done.history.trials.values() if trial.status == "diverged"]
    assert len(phases()) == 1 and len(causes) == 3 and "pretrain_tasks" in causes[2]


def test_folds_do_not_score_a_model_on_the_rows_of_its_phase(sweep_file):
    OfflineSweep(sweep_file(FIRST)).train()
    again = "trial.encoder=run/best", "trial.train_tasks=[para]", "search.folds=2"
    with pytest.raises(mtsweep.InputError, match="was trained on a task para"):
        ManualSweep(sweep_file(), *again, out="again")


def test_the_plan_counts_a_phases_rows_that_folds_will_score(sweep_file, task_file):
    Path("copy.tsv").write_text((task_file.parent / "sample/sst-dev.tsv").read_text())
    text = task_file.read_text().replace("sample/", f"{task_file.parent}/sample/")
    Path("tasks.yaml").write_text(text + "first: {kind: mlm, text: sentence, train: copy.tsv}")
    file = sweep_file("tasks: tasks.yaml\ntrial: {pretrain_tasks: [first]}\nsearch: {folds: 2}")
    assert any(
        note.startswith("sst") and "also in the train rows of first: 41 rows" in note
        for note in _notes(ManualSweep(file).plan)
    )


def test_a_trial_waits_while_another_trains_its_phase(sweep_file):
    sweep = ManualSweep(sweep_file(FIRST + RATES))
    first = sweep.coordinator.next_trial()
    assert sweep.coordinator.next_trial() is None
    sweep.coordinator.note_progress(first.trial, 0.1)
    assert sweep.coordinator.next_trial().pretraining == first.pretraining


@pytest.mark.parametrize("damage", [False, True])
def test_a_run_that_is_killed_in_the_phase_ends_the_same(sweep_file, damage):
    file, steps, step = sweep_file(FIRST), [], PhaseTrainer.step
    OfflineSweep(file, "trial.pretrain_epochs=2", out="whole").train()

    def counted(*arguments):
        steps.append(arguments[1])
        if len(steps) == 5:
            raise Killed
        return step(*arguments)

    with patch.object(PhaseTrainer, "step", counted):
        OfflineSweep(file, "trial.pretrain_epochs=2").train()
        for each in Path("run/phases").glob("*/epoch-1.safetensors") if damage else ():
            each.write_bytes(b"cut")
        OfflineSweep(file, "trial.pretrain_epochs=2").train()
    assert steps[5] == (0 if damage else 3)
    assert distance(saved_weights("run/best"), saved_weights("whole/best")) == 0


def test_a_frozen_phase_gets_the_vectors_of_the_trained_encoder(lab, tmp_path):

    frozen = {"frozen_epochs": 1, "epochs": 0, "train_tasks": ["sst"]}
    first, store = frozen | {"pretrain_tasks": ["para"], "pretrain_lr": 1e-2}, Location.of(tmp_path)
    untouched = lab.train(frozen, store=store).observer.reports[0].loss
    shared = lab.train(first, store=store).observer.reports[0].loss
    assert shared == lab.train(first).observer.reports[0].loss != untouched


@pytest.mark.parametrize("later", ["trial.frozen_layers=1", "trial.epochs=0"])
def test_adapters_that_only_the_phase_trains_reach_the_exported_model(sweep_file, later):
    options = "trial.lora_rank=2", "trial.frozen_epochs=1", later
    (trial,) = OfflineSweep(sweep_file(FIRST), *options).train().history.trials.values()
    OfflineSweep(sweep_file(FIRST), *options, "trial.pretrain_epochs=0", out="plain").train()
    lowest = "encoder.layer.0.output.dense.weight"
    assert not saved_weights("run/best")[lowest].equal(saved_weights("plain/best")[lowest])
    model, sts = mtsweep.load_model("run"), ManualSweep(sweep_file(), out="x").plan.tasks["sts"]
    assert model.score("sts", sts.dev) == pytest.approx(trial.best.dev["sts"], abs=1e-5)


def test_an_arm_with_a_first_phase_is_compared_with_a_base_without_its_task(sweep_file):
    arms = "ablation: {steps: {first: {para: {pretrain_tasks: [para]}}}}"
    base, arm = (e.config for e in ManualSweep(sweep_file(arms)).plan.survey.distinct)
    assert [*base.tasks] == [*arm.tasks] == ["sst", "sts"] and [*arm.pretraining.tasks] == ["para"]


def test_the_phases_data_is_in_the_id(sweep_file, task_file):
    ids = set()
    for dev in ("para-dev.tsv", "para-train.tsv"):
        text = task_file.read_text().replace("sample/", f"{task_file.parent}/sample/")
        Path("tasks.yaml").write_text(text.replace("para-dev.tsv", dev + "\n  overlap: keep"))
        sweep = ManualSweep(sweep_file(FIRST + "tasks: tasks.yaml"), out=dev)
        ids.add(sweep.plan.survey.distinct[0].config_id)
    assert len(ids) == 2
