"""Progress while trials run: live on a terminal or in a notebook, and plain lines elsewhere."""

import math
import time
import traceback

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.run.history import Trial
from orchestrator.run.ranking import rank_configs
from orchestrator.schedule.coordinator import Coordinator
from orchestrator.schedule.forecast import Forecast, ProgressEstimate
from orchestrator.schedule.timing import Timing
from orchestrator.spec.durations import duration
from orchestrator.views.formats import counted, number, settings, status_name
from orchestrator.views.terminal.display import Display

_SECONDS_BETWEEN_DRAWS = 0.5
_SECONDS_BETWEEN_LINES = 30.0
_MOST_RUNNING_SHOWN = 8


class ProgressView:
    def __init__(
        self, display: Display, coordinator: Coordinator, timing: Timing, launched: float
    ) -> None:
        self._console, self._coordinator, self._launched = display.console, coordinator, launched
        self._forecast: Forecast | None = Forecast(coordinator, timing)
        self._deadline = launched + (coordinator.plan.sweep.search.time or math.inf)
        self._has_told_the_time = False
        self._watched: set[str] = set()
        self._started = self._last_line = self._last_draw = time.monotonic()
        self._live = display.live_panel()

    def __enter__(self) -> "ProgressView":
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._announce_ended()
        if self._live:
            self._live.stop()

    def update(self) -> None:
        self._announce_ended()
        now = time.monotonic()
        if now - self._last_draw < _SECONDS_BETWEEN_DRAWS:
            return
        self._last_draw = now
        estimate = self._estimate()
        if estimate.seconds_left is not None and not self._has_told_the_time:
            self._has_told_the_time = True
            self._console.print(self._expected_time(estimate, now), style="bold")
        if self._live:
            self._live.update(self._panel(estimate, now), refresh=True)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            self._console.print(self._summary(estimate, now))

    def _estimate(self) -> ProgressEstimate:
        try:
            if self._forecast:
                return self._forecast.now()
        except Exception:  # it calls plug-ins, and no sweep is worth losing for it
            traceback.print_exc()  # into the log
            self._forecast = None
        return ProgressEstimate(0, 1, {})

    def _expected_time(self, estimate: ProgressEstimate, now: float) -> str:
        assert estimate.seconds_left is not None and estimate.most_seconds_left is not None
        plan, gone = self._coordinator.plan, now - self._launched
        limit, needed = self._deadline - self._launched, gone + estimate.seconds_left
        is_continued = len(self._coordinator.history.launches) > 1
        line = "Expected time" + " for the rest of the run" * is_continued
        early = ", or less if trials stop early" * plan.may_stop_early
        if needed > limit:
            return (
                f"{line}: {duration(limit)}, which is search.time. "
                f"All its trials would take about {duration(needed)}{early}."
            )
        most = min(gone + estimate.most_seconds_left, limit)
        more = f", and up to {duration(most)} if arms need more seeds" if most > needed else ""
        return f"{line}: about {duration(needed)}{early}{more}."

    def _announce_ended(self) -> None:
        running = set(self._coordinator.running)
        for trial_id in sorted(self._watched - running):
            trial = self._coordinator.history.trials[trial_id]
            outcome = trial.cause or number(trial.best.score if trial.best else None)
            if trial.status == "running":
                outcome = "machine fault; retrying from its checkpoint"
            epochs = f"{len(trial.epochs)}/{trial.planned_epochs} epochs"
            status = status_name(trial.status, trial.has_stopped_early)
            line = f"{trial.id}  {status:8}  {epochs}  {outcome}  {self._settings(trial)}"
            style = {"complete": "", "pruned": "dim"}.get(trial.status, "red")
            self._console.print(
                line.rstrip(), style=style, no_wrap=not trial.cause, overflow="ellipsis"
            )
        self._watched = running

    def _settings(self, trial: Trial) -> str:
        seed = {"seed": trial.seed} if len(self._coordinator.plan.sweep.seeds) > 1 else {}
        point = self._coordinator.history.configs[trial.config].point
        return (
            settings(seed | point) if trial.role == "ranked" else f"{trial.role}: {settings(point)}"
        )

    def _summary(self, estimate: ProgressEstimate, now: float) -> str:
        coordinator = self._coordinator
        ranking = rank_configs(coordinator.history)
        ended = sum(each.status != "running" for each in ranking)
        parts = [f"{ended}/{max(coordinator.plan.configurations, ended)} configurations"]
        if len(coordinator.plan.sweep.seeds) > 1 or coordinator.plan.confirmed:
            trials = sum(each.status != "running" for each in coordinator.history.trials.values())
            parts = [f"{counted(trials, 'trial')} ended"]
        if ranking and ranking[0].is_ranked:
            parts.append(f"best {number(ranking[0].score)}")
        if coordinator.waiting:
            parts.append(f"{len(coordinator.waiting)} waiting for workers")
        parts.append(f"{duration(now - self._started)} elapsed")
        if estimate.seconds_left is not None:
            left = max(min(estimate.seconds_left, self._deadline - now), 0)
            parts.append(f"about {duration(left)} left")
        return ", ".join(parts)

    def _state(self, trial: Trial) -> str:
        coordinator, epoch = self._coordinator, len(trial.epochs) + 1
        if trial.id in coordinator.waiting:
            return "waiting for workers"
        if (share := coordinator.readings[trial.id].first_phase) is not None:
            return f"pretrain_tasks {share:.0%}"
        is_scoring = coordinator.running[trial.id] >= epoch
        return f"epoch {epoch}/{trial.planned_epochs}" + ", scoring" * is_scoring

    def _panel(self, estimate: ProgressEstimate, now: float) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True, min_width=12)
        table.add_column(width=12)
        table.add_column(no_wrap=True, max_width=max(self._console.width - 28, 10))
        for trial_id in list(self._coordinator.running)[:_MOST_RUNNING_SHOWN]:
            trial = self._coordinator.history.trials[trial_id]
            bar = ProgressBar(1, estimate.shares.get(trial_id, 0))
            table.add_row(trial_id, bar, Text(f"{self._state(trial)}  {self._settings(trial)}"))
        whole = ProgressBar(estimate.done + estimate.left, estimate.done, width=26)
        return Group(Text(), table, whole, Text(f"\n{self._summary(estimate, now)}", style="bold"))
