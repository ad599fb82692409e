"""Follows the ledger in a thread, so that a tracker that is slow or down never holds up a trial."""

import threading

from mtmodel.common.errors import describe
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import Config, History, Trial
from orchestrator.run.ledger import Ledger
from orchestrator.run.records import Effect
from orchestrator.run.tables import epoch_metrics
from orchestrator.spec.space import Values
from orchestrator.spec.sweep import Sweep
from orchestrator.views.results import arm_name, arm_names
from orchestrator.views.tracking.trackers import SENDERS, TrackedTrial

_POLL_SECONDS = 10.0


class TrackerSync:
    """An empty file in the run folder marks a trial as sent, so a later launch sends the rest."""

    def __init__(self, name: str, folder: RunFolder, sweep: Sweep) -> None:
        self._name, self._send, self._folder = name, SENDERS[name], folder
        self._sweep = sweep
        self._marks = folder.root / "tracked" / name
        self._problem: str | None = None
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def finish(self, seconds: float) -> str | None:
        """What to tell the user, if not every trial got through."""
        self._ending.set()
        self.start()
        self._thread.join(seconds)
        problem = "it took too long" if self._thread.is_alive() else self._problem
        return problem and (
            f"Not every trial reached {self._name} ({problem}). The same command sends the rest."
        )

    def _follow(self) -> None:
        ledger, is_last = None, False
        while not is_last:
            is_last = self._ending.is_set()
            try:
                ledger = ledger or Ledger(self._folder.ledger)
                ledger.catch_up()
                self._send_new(ledger.history)
                self._problem = None
            except Exception as error:
                # Only the error's type: a client's message can quote a URL with a password in it.
                self._problem = describe(error).partition(":")[0]
            self._ending.wait(_POLL_SECONDS)

    def _send_new(self, history: History) -> None:
        sent = {mark.name for mark in self._marks.children()}
        for trial in history.trials.values():
            mark = f"{trial.id}-{trial.status}"  # a failed trial may yet complete
            if trial.status != "running" and mark not in sent:
                self._send(self._as_tracked(trial, history))
                (self._marks / mark).write_bytes(b"")

    def _as_tracked(self, trial: Trial, history: History) -> TrackedTrial:
        best, result = trial.best, {}
        if best:
            result = {f"result/dev/{task}": value for task, value in best.dev.items()}
            result |= {"result/score": best.score, "result/epoch": best.epoch}
        config = history.configs[trial.config]
        place = {
            "config": config.id,
            "role": trial.role,
            "arm": _arm_of(config, history, self._sweep),
            "fold": trial.fold,
            "scored_on": ",".join(config.scored_on),
        }
        return TrackedTrial(
            run=self._folder.root.name,
            id=trial.id,
            status=trial.status,
            settings=history.settings_of(trial) | {k: v for k, v in place.items() if v is not None},
            epochs=[epoch_metrics(trial, epoch) for epoch in trial.epochs],
            result=result,
        )


def _arm_of(config: Config, history: History, sweep: Sweep) -> str | None:
    """From the sweep, as a trial is sent before a verdict names its arm in the ledger."""
    if (ablation := sweep.ablation) is None:
        return None
    carried = {each.step: each.arm for each in history.effects if each.is_carried}
    arms: dict[str, Values] = {"base": {}}
    for step, (base,) in ablation.walk(lambda step, base: [carried.get(step, "")]):
        for arm, own in ablation.steps[step].items():
            arms[arm_name(Effect(step=step, arm=arm))] = base | own
    for name, changes in arms.items():
        if any(config.point == changes | e for e in ablation.candidates(sweep.trial | changes)):
            return name
    return arm_names(history).get(config.id)
