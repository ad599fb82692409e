"""Trial ids, and what a plan refuses."""

import dataclasses
import shutil

import pytest
from offline import OfflineSweep, by_lr
from support import write_bert

from mtmodel.common.errors import InputError
from mtmodel.config.resolution import resolve
from mtmodel.config.resolved import TrialConfig
from mtmodel.config.settings import TrialSettings
from mtmodel.nn.pooling import POOLINGS
from orchestrator.plan.plan import make_plan
from orchestrator.spec.sweep import load_sweep
from orchestrator.spec.trial_keys import DEFAULTS


@pytest.fixture
def plan_of(sweep_file):
    return lambda *overrides: make_plan(load_sweep(str(sweep_file()), overrides))


@pytest.fixture
def trial_id(plan_of):
    def of(*overrides, auto="fp32"):
        plan = plan_of(*overrides)
        return plan.resolve(plan.sweep.trial, auto).trial_id

    return of


@pytest.mark.parametrize(
    "change",
    ["trial.seed=1", "trial.lr=0.02", "trial.precision=bf16", "score=course", "score={sst: 1}"],
)
def test_what_changes_a_result_changes_the_id(trial_id, change):
    assert trial_id(change) != trial_id()


@pytest.mark.parametrize(
    "change",
    [
        "trial.frozen_lr=0.5",
        "trial.pooling=mean",
        "trial.precision=auto",
        "trial.train_tasks=[sts, para, sst]",
        "score={sts: 2, sst: 2, para: 2}",
        "workers.per_trial=2",
    ],
)
def test_what_changes_no_result_keeps_the_id(trial_id, change):
    assert trial_id(change) == trial_id()


def test_the_id_follows_content_not_names(trial_id, task_file, bert, tmp_path, monkeypatch):
    original = trial_id()
    tasks = shutil.copytree(task_file.parent, tmp_path / "moved") / task_file.name
    assert trial_id(f"tasks={tasks}", f"trial.encoder={shutil.copytree(bert, 'copy')}") == original
    other = write_bert(tmp_path / "other", task_file.parent, seed=1)
    assert trial_id(f"trial.encoder={other}") != original
    with (tasks.parent / "sample" / "sst-dev.tsv").open("a") as file:
        file.write("One more row.\t2\n")
    assert trial_id(f"tasks={tasks}") != original
    assert trial_id("trial.precision=auto", auto="bf16") != original
    monkeypatch.setattr("orchestrator.plan.plan.NUMERICS_VERSION", -1)
    assert trial_id() != original


def test_scores_are_over_the_tasks_that_every_trial_trains(plan_of):
    searched = "space.train_tasks=[[sst, sts], [sst, para, sts]]"
    assert str(plan_of(searched).formula) == "(sst + sts) / 2"
    with pytest.raises(InputError, match=r"score\.para: not every trial"):
        plan_of(searched, "score={para: 1}")
    with pytest.raises(InputError, match="cannot be compared"):
        plan_of("space.train_tasks=[[sst], [sts]]")


def test_a_space_with_no_possible_point_is_refused(plan_of):
    with pytest.raises(InputError, match="pcgrad needs sampling: joint"):
        plan_of("trial.balancing=pcgrad", "space.sampling=[annealed, round_robin]")


def test_a_new_key_changes_no_id_and_blocks_no_run_until_it_is_set(
    sweep_file, trial_id, monkeypatch
):
    file, before = sweep_file(), trial_id()
    OfflineSweep(file).mock(by_lr)

    class NewSettings(TrialSettings):
        smoothing: float = 0.0

    @dataclasses.dataclass(frozen=True)
    class NewConfig(TrialConfig):
        smoothing: float = 0.0

    def new_resolve(settings, *others):
        return NewConfig(**vars(resolve(settings, *others)), smoothing=settings.smoothing)

    monkeypatch.setattr("orchestrator.spec.trial_keys.TrialSettings", NewSettings)
    monkeypatch.setattr("orchestrator.plan.plan.resolve", new_resolve)
    monkeypatch.setitem(DEFAULTS, "smoothing", 0.0)
    assert trial_id() == trial_id("trial.smoothing=0") == before != trial_id("trial.smoothing=0.1")
    assert OfflineSweep(file, "trial.smoothing=0").mock(by_lr).trained == []
    with pytest.raises(InputError, match=r"trial.smoothing: \(not set\) -> 0.1"):
        OfflineSweep(file, "trial.smoothing=0.1").mock(by_lr)


def test_a_setting_with_no_effect_is_not_in_a_runs_definition(sweep_file):
    file = sweep_file("space: {optimizer: [adamw, sgd], head_layers: [1, 2]}")
    idle = ["trial.steps_per_epoch=999", "trial.frozen_lr=0.5", "trial.yogi.eps=0.1"]
    stored = OfflineSweep(file, *idle).mock(by_lr).folder.definition()
    assert {key for key in stored if key.startswith("trial.")} == {
        f"trial.{key}" for key in ("encoder", "batch_size", "lr", "precision")
    }
    assert OfflineSweep(file).mock(by_lr).trained == []
    for key in ("adamw.eps=0.1", "head_width=3"):  # each matters at some points only
        with pytest.raises(InputError, match=key.partition("=")[0]):
            OfflineSweep(file, f"trial.{key}").mock(by_lr)


def test_a_revision_touches_only_the_trials_and_runs_that_use_the_variant(
    sweep_file, trial_id, monkeypatch
):
    choices = {name: f"trial.pooling={name}" for name in ("max", "cls")}
    before = {name: trial_id(each) for name, each in choices.items()}
    for name, each in choices.items():
        OfflineSweep(sweep_file(), each, out=name).mock(by_lr)
    monkeypatch.setitem(POOLINGS.revisions, "max", 1)
    assert [trial_id(each) == before[name] for name, each in choices.items()] == [False, True]
    assert OfflineSweep(sweep_file(), choices["cls"], out="cls").mock(by_lr).trained == []
    with pytest.raises(InputError, match="revision of pooling: max"):
        OfflineSweep(sweep_file(), choices["max"], out="max").mock(by_lr)


def test_a_variants_setting_counts_only_where_it_is_used_and_changed(trial_id):
    yogi = "trial.optimizer=yogi"
    assert trial_id("trial.yogi.eps=0.1") == trial_id()
    assert (
        trial_id(yogi, "trial.yogi.eps=1e-3")
        == trial_id(yogi)
        != trial_id(yogi, "trial.yogi.eps=1")
    )
    assert trial_id(yogi, "trial.yogi={eps: 1.0}") == trial_id(yogi, "trial.yogi.eps=1")
