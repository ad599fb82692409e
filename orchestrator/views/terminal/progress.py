"""Progress while trials run: live on a terminal or in a notebook, and plain lines elsewhere."""

import time

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.run.history import Trial
from orchestrator.run.ranking import rank_configs
from orchestrator.schedule.coordinator import Coordinator
from orchestrator.schedule.forecast import Forecast, ProgressEstimate
from orchestrator.spec.durations import duration
from orchestrator.views.formats import counted, number, settings
from orchestrator.views.terminal.display import Display

_SECONDS_BETWEEN_DRAWS = 0.5
_SECONDS_BETWEEN_LINES = 30.0
_MOST_RUNNING_SHOWN = 8


class ProgressView:
    def __init__(self, display: Display, coordinator: Coordinator, deadline: float) -> None:
        self._console, self._coordinator, self._deadline = display.console, coordinator, deadline
        self._forecast = Forecast(coordinator)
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
        estimate = self._forecast.at(now)
        if self._live:
            self._live.update(self._panel(estimate, now), refresh=True)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            self._console.print(self._summary(estimate, now))

    def _announce_ended(self) -> None:
        running = set(self._coordinator.running)
        for trial_id in sorted(self._watched - running):
            trial = self._coordinator.history.trials[trial_id]
            outcome = trial.cause or number(trial.best.score if trial.best else None)
            if trial.status == "running":
                outcome = "machine fault; retrying from its checkpoint"
            epochs = f"{len(trial.epochs)}/{trial.planned_epochs} epochs"
            line = f"{trial.id}  {trial.status:8}  {epochs}  {outcome}  {self._settings(trial)}"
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
            parts.append(f"about {duration(min(estimate.seconds_left, self._deadline - now))} left")
        return ", ".join(parts)

    def _panel(self, estimate: ProgressEstimate, now: float) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True, min_width=12)
        table.add_column(width=12)
        table.add_column(no_wrap=True, max_width=max(self._console.width - 28, 10))
        for trial_id, done in list(self._coordinator.running.items())[:_MOST_RUNNING_SHOWN]:
            trial = self._coordinator.history.trials[trial_id]
            state = f"epoch {len(trial.epochs) + 1}/{trial.planned_epochs}"
            state = "waiting for workers" if trial_id in self._coordinator.waiting else state
            bar = ProgressBar(trial.planned_epochs, done)
            table.add_row(trial_id, bar, Text(f"{state}  {self._settings(trial)}"))
        whole = ProgressBar(estimate.done + estimate.left, estimate.done, width=26)
        return Group(Text(), table, whole, Text(f"\n{self._summary(estimate, now)}", style="bold"))
