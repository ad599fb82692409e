"""A variant's own settings, from a sweep file to the trained model."""

from pathlib import Path

import pytest
from offline import OfflineSweep
from support import REPOSITORY, distance, saved_weights

import mtsweep
from mtmodel.config.plugins import Plugin
from orchestrator.spec.sweep import load_sweep

PLUGIN = """
from mtsweep.plugin import BALANCERS, POOLINGS, Balancer, Pooling, Settings

class Factor(Settings):
    factor: float = 1.0

@BALANCERS.register("tilted", settings=Factor)
class Tilted(Balancer):
    def __init__(self, tasks, settings):
        super().__init__(tasks)
        self.factor = settings.factor

    def forward(self, losses):
        return sum(loss * (self.factor if task == "sts" else 1) for task, loss in losses.items())

@POOLINGS.register("scaled", settings=Factor)
class Scaled(Pooling):
    def __init__(self, width, settings):
        super().__init__(width)
        self.factor = settings.factor

    def forward(self, hidden, lengths, encoder):
        return self.factor * hidden[lengths.cumsum(0) - 1]
"""


@pytest.fixture
def plugin(sweep_file):
    Path("own.py").write_text(PLUGIN)
    yield ["own.py"]
    Plugin("own.py", b"").unload()


def test_they_are_searched_under_a_choice_and_reached_by_set(sweep_file):
    file = sweep_file("space: {optimizer: {yogi: {yogi: {eps: [1e-3, 0.1]}, lr: [0.1]}, sgd: }}")
    space = load_sweep(
        str(file), ["space.optimizer.yogi.lr=[0.2]", "space.adamw.beta2=[0.9, 0.99]"]
    ).space
    assert space.describe() == {
        "optimizer": "yogi (yogi.eps: 0.001, 0.1; lr: 0.2), sgd",
        "adamw.beta2": "0.9, 0.99",
    }
    sweep = OfflineSweep(file, "trial.epochs=1", "search.method=grid").train()
    assert len({trial.epochs[0].loss["sst"] for trial in sweep.history.trials.values()}) == 3


def test_a_plugins_setting_trains_as_its_plain_equivalent_and_travels_with_the_model(
    sweep_file, plugin
):
    file = sweep_file("trial: {epochs: 1, optimizer: sgd, pooling: scaled, scaled.factor: 3}")
    sweep = OfflineSweep(
        file, "trial.balancing=tilted", "trial.tilted.factor=4", plugins=plugin
    ).train()
    for out, weight in (("same", 4), ("other", 1)):
        OfflineSweep(file, f"trial.per_task.sts.weight={weight}", out=out, plugins=plugin).train()
        assert (distance(saved_weights("run/best"), saved_weights(f"{out}/best")) < 1e-6) == (
            weight == 4
        )
    score = mtsweep.load_model("run").score("sts", sweep.plan.tasks["sts"].dev)
    assert score == mtsweep.load_run("run").winner["dev.sts"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trial: {yogi.epsilon: 1}", "Did you mean 'yogi.eps'"),
        ("trial: {yogi: {beta1: 1}}", r"study.yaml:2: trial.yogi.beta1: should be less than 1"),
        ("trial: {variants: {}}", "unknown key"),
    ],
)
def test_bad_ones_are_refused_by_name(sweep_file, text, message):
    with pytest.raises(mtsweep.InputError, match=message):
        load_sweep(str(sweep_file(text)))


def test_two_variants_cannot_share_their_keys(sweep_file, plugin):
    Path("own.py").write_text(PLUGIN.replace('"scaled"', '"yogi"'))
    with pytest.raises(mtsweep.InputError, match="'yogi' is taken"):
        load_sweep(str(sweep_file()), plugin_files=plugin)


def test_the_documented_balancers_setting_can_be_searched(sweep_file, plugin):
    blocks = (REPOSITORY / "docs/plugins.md").read_text().split("```python\n")
    Path("own.py").write_text(blocks[2].split("```")[0])
    file = sweep_file("trial: {balancing: favour, epochs: 1}\nspace: {favour.weight: [1, 4]}")
    trials = OfflineSweep(file, plugins=plugin).train().history.trials.values()
    assert len({trial.epochs[0].loss["sst"] for trial in trials}) == 2
