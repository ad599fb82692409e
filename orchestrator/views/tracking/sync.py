"""Follows the ledger in a thread, so that a tracker that is slow or down never holds up a trial."""

import threading

from mtmodel.common.errors import describe
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History, Trial
from orchestrator.run.ledger import Ledger
from orchestrator.run.tables import epoch_metrics
from orchestrator.views.tracking.trackers import SENDERS, TrackedTrial

_POLL_SECONDS = 10.0


class TrackerSync:
    """An empty file in the run folder marks a trial as sent, so a later launch sends the rest."""

    def __init__(self, name: str, folder: RunFolder) -> None:
        self._name, self._send, self._folder = name, SENDERS[name], folder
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
        return TrackedTrial(
            run=self._folder.root.name,
            id=trial.id,
            status=trial.status,
            settings=history.settings_of(trial),
            epochs=[epoch_metrics(trial, epoch) for epoch in trial.epochs],
            result=result,
        )
