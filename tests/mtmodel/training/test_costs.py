"""What a trial measures of its model's speed. A clock that counts tokens stands in for time."""

from types import SimpleNamespace

import pytest
from support import CPU, distance, weights_of

from mtmodel.distributed import Worker
from mtmodel.nn import lora
from mtmodel.nn.encoders.minbert import MinBert
from mtmodel.training import costs

ONE = {"train_tasks": ["sst"]}
FROZEN = ONE | {"epochs": 0, "frozen_epochs": 2}
TOKEN = 1e-6


@pytest.fixture
def clock(monkeypatch):
    """A process's first prediction is slow, and so is each merge of a LoRA matrix."""
    state = SimpleNamespace(now=0.0, predictions=0)
    forward, merged = MinBert.forward, lora._merged

    def timed_forward(self, packed, *arguments):
        tokens = int(packed.ids.count_nonzero())  # a filler has zeros
        state.now += TOKEN * tokens + (not self.training and not state.predictions)
        state.predictions += not self.training
        return forward(self, packed, *arguments)

    def timed_merge(*arguments):
        state.now += 0.01
        return merged(*arguments)

    monkeypatch.setattr(MinBert, "forward", timed_forward)
    monkeypatch.setattr(lora, "_merged", timed_merge)
    monkeypatch.setattr(
        costs, "time", SimpleNamespace(perf_counter=lambda: state.now, process_time=lambda: 0)
    )
    monkeypatch.setattr(costs, "_warm", set())
    monkeypatch.setattr(costs, "_sampled", {})
    return state


def seconds_of(training):
    return [report.costs["row_seconds"].get("sst") for report in training.observer.reports]


def true_seconds(lab):
    return TOKEN * lab.trial_inputs.tokens["sst"].dev.sequence_tokens(128).mean()


@pytest.mark.parametrize("settings", [ONE, FROZEN, ONE | {"lora_rank": 2}])
def test_the_time_is_the_exported_models_once_it_is_warm(lab, clock, settings):
    assert seconds_of(lab.train(settings))[-1] == pytest.approx(true_seconds(lab), rel=0.02)


def test_an_epoch_on_kept_vectors_is_not_timed(lab, clock):
    found = seconds_of(lab.train(ONE | {"frozen_epochs": 1}))
    assert found == [None, pytest.approx(true_seconds(lab), rel=0.02)]


def test_a_sample_stands_for_all_rows(lab, clock, monkeypatch):
    monkeypatch.setattr(costs, "tokens_in_a_batch", lambda model: 20)
    training = lab.training(FROZEN)
    clock.predictions = 1
    training._meter.time_samples(training.model)
    found = training._meter.costs()["row_seconds"]["sst"]
    assert found == pytest.approx(true_seconds(lab), rel=0.02)
    assert clock.now < found * len(training.tokens["sst"].dev)


def test_later_trials_correct_a_sample_from_a_busy_machine(lab, clock, monkeypatch):
    with monkeypatch.context() as busy:
        busy.setitem(globals(), "TOKEN", 3 * TOKEN)
        first = seconds_of(lab.train(FROZEN))[-1]
    assert first == pytest.approx(3 * seconds_of(lab.train(FROZEN | {"lr": 0.01}))[-1])


def test_a_worker_among_several_is_timed_alone(lab, clock):
    worker = Worker(CPU)
    worker.size = 2
    training = lab.training(ONE, worker=worker)
    training._meter.time_samples(training.model)
    found = training._meter.costs()["row_seconds"]["sst"]
    assert found == pytest.approx(true_seconds(lab), rel=0.02)


def test_a_later_trial_makes_no_extra_pass(lab, clock):
    lab.train(ONE)
    first = clock.predictions
    lab.train(ONE | {"lr": 0.01})
    assert clock.predictions - first == first / 2


def test_timing_changes_no_weight(lab, clock, monkeypatch):
    settings = ONE | {"lora_rank": 2, "precision": "bf16"}
    timed = lab.train(settings)
    monkeypatch.setattr(costs.CostMeter, "time_samples", lambda *_: None)
    untimed = lab.train(settings)
    assert seconds_of(timed) != seconds_of(untimed) == [None]
    assert distance(weights_of(timed), weights_of(untimed)) == 0


def test_only_what_decides_the_speed_tells_computations_apart(lab):
    def computation(settings):
        base = {"pooling": "mean", "pair": "cosine"}
        return lab.training(base | settings)._meter.costs()["computations"]["sts"]

    same = [{"lr": 0.1}, {"seed": 3}, {"lora_rank": 2}, {"dropout": 0.3}, {"train_tasks": ["sts"]}]
    other = [{"pooling": "cls"}, {"pair": "cross"}, {"precision": "bf16"}, {"max_length": 8}]
    other += [{"head_layers": 2, "head_width": 256}, {}]
    assert set(map(computation, same)) == {computation({})}
    assert len(set(map(computation, other))) == len(other)
