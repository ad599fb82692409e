"""What a refit prints: what it will do, how far it is, and what its scores mean."""

import time
from collections.abc import Iterator

from mtmodel.config.resolved import TrialConfig
from mtmodel.inference.description import Description
from mtmodel.training.loop import batch_sampler_of
from mtmodel.training.reports import EpochReport
from orchestrator.run.refit import RefitPlan
from orchestrator.spec.durations import duration
from orchestrator.views.formats import counted, number, place
from orchestrator.views.terminal.display import Display, LivePanel

_SECONDS_BETWEEN_DRAWS = 0.5
_SECONDS_BETWEEN_LINES = 30.0


def plan_lines(plan: RefitPlan) -> Iterator[str]:
    old, new, last = plan.earlier.config, plan.refitting.config, plan.refitting.last_epoch
    why = "that the folds chose" if old.folds > 1 else "that was its best"
    device = "the GPU" if plan.worker.device.type == "cuda" else "the CPU"
    yield (
        f"Refitting trial {plan.earlier.origin['trial']} on train and dev together, on {device} "
        f"in {new.precision}. It stops after epoch {last} of {new.epochs}, the one {why}."
    )
    if old.pretraining and new.pretraining:
        yield from _growth(old.pretraining, new.pretraining, new.pretraining.epochs, " (first)")
    yield from _growth(old, new, last)
    for name, joined in plan.tasks.items():
        for reason, count in joined.left_out.items():
            yield f"  {name}: leaves out {counted(count, 'dev row')}, as {reason}"
    if plan.out.is_begun:
        yield f"It goes on from what is in {place(plan.out.work)}."


def _growth(old: TrialConfig, new: TrialConfig, epochs: int, when: str = "") -> Iterator[str]:
    was, now = (batch_sampler_of(each).examples(range(1, epochs + 1)) for each in (old, new))
    for name in new.tasks:
        before, after = old.draws[name].rows_in(old.fold), new.draws[name].rows
        count = f"{now[name] / after:.3g}"
        passes = "1 pass" if count == "1" else f"{count} passes"
        yield (
            f"  {name}{when}: {passes} over {counted(after, 'example')}; "
            f"the trial made {was[name] / before:.3g} over {before:,}"
        )


def outcome_lines(plan: RefitPlan, description: Description, seconds: float) -> Iterator[str]:
    assert description.refit
    dev = ", ".join(f"{task} {number(own)}" for task, own in description.origin["dev"].items())
    yield f"Took {duration(seconds)}. The model is in {place(plan.out.root)}."
    yield from description.standing.warnings("the earlier model")
    yield f"Its card gives the dev scores from before the refit, as no dev row is held out: {dev}"
    if tested := description.standing.test_scores:
        scores = ", ".join(f"{task} {number(own)}" for task, own in tested.items())
        yield f"The test scores from before the refit: {scores}"
    yield from description.refit.standing.notes("This model")


class EpochProgress:
    """The observer of one stage: a line for each epoch, and the time left in between."""

    def __init__(self, display: Display, panel: LivePanel | None, name: str, epochs: int) -> None:
        self._console, self._panel, self._name, self._epochs = display.console, panel, name, epochs
        self._first: tuple[float, float] | None = None  # the time and the epochs at its first step
        self._shown = 0.0

    def progress(self, epochs_done: float) -> None:
        now = time.monotonic()
        if self._first is None:
            self._first, self._shown = (now, epochs_done), now
        pause = _SECONDS_BETWEEN_DRAWS if self._panel else _SECONDS_BETWEEN_LINES
        if now - self._shown < pause or epochs_done >= self._epochs:
            return
        self._shown, pace = now, (now - self._first[0]) / (epochs_done - self._first[1])
        left = duration(pace * (self._epochs - epochs_done))
        line = f"{self._name} {int(epochs_done) + 1} of {self._epochs}: {epochs_done % 1:.0%}"
        if self._panel:
            self._panel.update(f"{line}, about {left} left", refresh=True)
        else:
            self._console.print(f"{line}, about {left} left")

    def epoch_ended(self, report: EpochReport) -> bool:
        losses = ", ".join(f"{task} {number(loss)}" for task, loss in report.loss.items())
        self._console.print(f"{self._name} {report.epoch} of {self._epochs}: loss {losses}")
        return True
