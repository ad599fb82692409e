"""Checkpoints that are written while the next epoch trains, as on a GPU."""

import threading

import pytest
from support import CPU, Recorder, distance, weights_of

from mtmodel.config.execution import Execution
from mtmodel.distributed import Worker
from mtmodel.training.checkpoints import Checkpoints, load_tensors
from mtmodel.training.reports import Diverged

SETTINGS = {"epochs": 3, "averaging": 0.8, "lr": 1e-2}


class Slow(Recorder):
    """Each checkpoint is written only once the next epoch has taken a step."""

    def __init__(self, training, stop_after=None, fault=None):
        super().__init__(stop_after)
        self.steps, self.fault, self.moved = [], fault, threading.Condition()
        outer = self

        class Late(Checkpoints):
            def save_epoch(self, epoch, state, is_last):
                with outer.moved:
                    assert is_last or outer.moved.wait_for(lambda: outer.steps[-1] > epoch, 20)
                super().save_epoch(epoch, state, is_last)

        training.observer, training.checkpoints = self, Late(training.checkpoints.folder)

    def progress(self, epochs_done):
        with self.moved:
            self.steps.append(epochs_done)
            self.moved.notify()
        if self.fault and epochs_done > 1:
            raise self.fault


@pytest.fixture
def overlapped(monkeypatch):
    return lambda: monkeypatch.setattr("mtmodel.training.epoch_end.overlaps", lambda device: True)


def test_each_checkpoint_holds_its_own_epoch_and_continues(lab, overlapped):
    plain = lab.train(SETTINGS)
    overlapped()
    training = lab.training(SETTINGS)
    reports = Slow(training).reports
    training.run()
    assert [(r.epoch, r.dev) for r in reports] == [(r.epoch, r.dev) for r in plain.observer.reports]
    for name, epoch in (("weights_file", 1), ("training_file", 2), ("weights_file", 3)):
        files = (getattr(each.checkpoints, name)(epoch) for each in (plain, training))
        assert distance(*(load_tensors(file)[0] for file in files)) == 0
    resumed = lab.training(SETTINGS, checkpoints=Checkpoints(training.checkpoints.folder))
    resumed.run(epochs_done=1)
    assert distance(weights_of(resumed), weights_of(plain)) == 0


@pytest.mark.parametrize("checkpoint_every", [0, 600])
def test_an_epoch_after_the_decision_to_stop_leaves_no_trace(lab, overlapped, checkpoint_every):
    overlapped()
    worker = Worker(CPU, Execution(checkpoint_every=checkpoint_every))
    training = lab.training(SETTINGS, worker=worker)
    observer = Slow(training, stop_after=1)
    training.run()
    assert observer.steps[-1] > 1 and [report.epoch for report in observer.reports] == [1]
    assert not training.checkpoints.weights_file(2).exists()
    assert training.checkpoints.latest(epochs_done=1).totals is None


@pytest.mark.parametrize("fault", [Diverged("late"), MemoryError("late")])
def test_a_fault_in_the_next_epoch_comes_after_the_report_and_only_if_it_was_wanted(
    lab, overlapped, fault
):
    overlapped()
    wanted, pruned = lab.training(SETTINGS), lab.training(SETTINGS)
    observers = Slow(wanted, fault=fault), Slow(pruned, stop_after=1, fault=fault)
    with pytest.raises(type(fault), match="late"):
        wanted.run()
    pruned.run()
    assert [len(each.reports) for each in observers] == [1, 1]


def test_a_failed_write_ends_the_trial_with_no_report(lab, overlapped, monkeypatch):
    def fill(*_):
        raise OSError("No space left on device")

    overlapped()
    monkeypatch.setattr("mtmodel.training.checkpoints.save_file", fill)
    training = lab.training(SETTINGS)
    with pytest.raises(OSError, match="No space"):
        training.run()
    assert training.observer.reports == []
