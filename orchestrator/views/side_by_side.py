"""Several runs beside each other: their winners, and the verdicts of equally named arms."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mtmodel.inference.standing import Standing
from orchestrator.run.costs import Cost, RunCosts
from orchestrator.run.folder import RunFolder
from orchestrator.run.gaps import Contender, Gap, gap_between, why_incomparable
from orchestrator.run.history import History
from orchestrator.run.ranking import ConfigResult, rank_configs
from orchestrator.run.records import Effect
from orchestrator.run.settings import setting_of
from orchestrator.run.standing import dev_sets, winners_standing
from orchestrator.run.tables import cost_cells, tasks_of
from orchestrator.spec.durations import duration
from orchestrator.spec.space import label
from orchestrator.views import results
from orchestrator.views.formats import (
    counted,
    millions,
    number,
    place,
    rounded,
    setting,
    short_key,
    speed,
)
from orchestrator.views.text_table import TextTable


@dataclass(frozen=True)
class _Run:
    name: str
    folder: RunFolder
    history: History

    @cached_property
    def winner(self) -> ConfigResult | None:
        return next((each for each in rank_configs(self.history)[:1] if each.is_ranked), None)

    @property
    def lacks_folds(self) -> bool:
        """Then its winner's score is on a part of the rows."""
        epochs = self.winner.counted if self.winner else []
        return len({self.history.trials[e.trial].fold for e in epochs}) < self.history.launch.folds

    @cached_property
    def standing(self) -> Standing:
        return winners_standing(self.folder, self.history)

    @cached_property
    def arms(self) -> dict[tuple[str, str], Effect]:
        return {(each.step, each.arm): each for each in results.score_effects(self.history)}


class SideBySide:
    """Gaps are to the first run."""

    def __init__(self, folders: Sequence[RunFolder]) -> None:
        names = Counter(folder.root.name for folder in folders)
        self._runs = [
            _Run(e.root.name if names[e.root.name] == 1 else place(e.root), e, e.history())
            for e in folders
        ]
        self._reasons = [[], *map(self._why_no_gap, self._runs[1:])]
        self._gaps = [
            None if reasons or run is self._runs[0] else self._gap(run)
            for run, reasons in zip(self._runs, self._reasons, strict=True)
        ]
        self._keys = self._differing_keys()

    def rows(self) -> list[dict[str, Any]]:
        """One for each run, with its numbers unrounded."""
        return list(map(self._row, self._runs, self._gaps, self._reasons))

    def tables(self) -> list[TextTable]:
        names, rows = [run.name for run in self._runs], self.rows()
        winners = [line for line in self._lines(rows) if set(line[1:]) != {"-"}]
        tables = [TextTable(["run", *names], winners)]
        verdicts = [
            [*arm, *(_verdict(run.arms.get(arm)) for run in self._runs)]
            for arm in self._shared_arms()
        ]
        return tables + [TextTable(["step", "arm", *names], verdicts, keys=2)] * bool(verdicts)

    def warnings(self) -> list[str]:
        return [
            f"{run.name}: {line}"
            for run in self._runs
            for line in results.warnings(run.history, run.standing)
        ]

    def notes(self) -> Iterator[str]:
        first = self._runs[0].name
        if any(self._gaps):
            yield (
                f"A gap is a winner's score minus that of {first}, and other dev rows could move "
                "it by the dev-row noise (95%). The seeds' luck comes on top, and a winner's score "
                "is flattered by the choice; an ablation allows for both."
            )
        for run, gap, reasons in zip(self._runs, self._gaps, self._reasons, strict=True):
            if reasons:
                yield f"No gap of {run.name} to {first}: {'; '.join(reasons)}."
            if gap and gap.is_confirmed:
                yield f"The gap of {run.name} is between the confirmed scores."
            if gap and gap.dev_noise is None:
                yield f"The gap of {run.name} has no noise, as dev rows or predictions are gone."
        for run in self._runs:
            if self._keys and run.winner and not run.history.launch.defaults:
                yield f"{run.name} did not record its defaults, which may equal the others' values."
        if len({RunCosts(run.history).hardware for run in self._runs} - {None}) > 1:
            yield "The runs were timed on different hardware, so their rows/s cannot be compared."
        yield from self._notes_on_arms()
        own = [
            list(results.footnotes(run.history, run.standing)) if run.history.launches else []
            for run in self._runs
        ]
        shared = [line for line in own[0] if all(line in lines for lines in own)]
        yield from (f"Each run: {line}" for line in shared)
        for run, lines in zip(self._runs, own, strict=True):
            yield from (f"{run.name}: {line}" for line in lines if line not in shared)

    def _why_no_gap(self, run: _Run) -> list[str]:
        pair = run, self._runs[0]
        if unranked := [f"{each.name} has no winner yet" for each in pair if not each.winner]:
            return unranked
        return why_incomparable(*(each.history for each in pair)) or [
            f"the winner of {each.name} lacks some folds" for each in pair if each.lacks_folds
        ]

    def _gap(self, run: _Run) -> Gap:
        first = self._runs[0]
        assert run.winner and first.winner
        return gap_between(
            Contender(run.folder, run.history, run.winner),
            Contender(first.folder, first.history, first.winner),
            dev_sets(first.folder, first.history) or dev_sets(run.folder, run.history),
        )

    def _differing_keys(self) -> list[str]:
        winners = [(run.winner.config, run.history) for run in self._runs if run.winner]
        keys = dict.fromkeys(key for config, _ in winners for key in config.settings)
        keys |= dict.fromkeys(["train_tasks", "precision"])  # their defaults differ among runs
        return [key for key in keys if len({label(setting_of(*each, key)) for each in winners}) > 1]

    def _row(self, run: _Run, gap: Gap | None, reasons: list[str]) -> dict[str, Any]:
        history, winner, standing = run.history, run.winner, run.standing
        launch = history.launch if history.launches else None
        costs = RunCosts(history)
        tasks = {
            task: {
                "metric": history.launch.data[task]["metric"],
                "dev": winner and winner.dev(task),
                "baseline": standing.baselines.get(task),
                "test": standing.test_scores.get(task),
                "test_baseline": standing.test[task].baseline if task in standing.test else None,
            }
            for task in tasks_of(history)
        }
        return {
            "run": str(run.folder.root),
            "method": launch and launch.method,
            "config": winner and winner.config.id,
            "arm": winner and results.arm_names(history).get(winner.config.id),
            "status": winner and winner.status,
            "formula": launch and str(history.formula),
            "score": winner and winner.score,
            "std": winner and winner.spread,
            "confirmed": winner and winner.confirmed,
            "baseline": standing.baseline_score,
            "gap": gap and gap.value,
            "dev_noise": gap and gap.dev_noise,
            "no_gap_because": reasons,
            "tasks": tasks,
            **cost_cells(costs.of(winner.config.id) if winner else Cost(), costs.hardware),
            "seeds": winner and winner.seeds,
            "folds": launch and launch.folds,
            "configurations": len(history.configs),
            "trials": len(history.trials),
            "train_seconds": sum(trial.train_seconds for trial in history.trials.values()),
            "params": {k: setting_of(winner.config, history, k) for k in self._keys if winner},
            "effects": [each.to_row() for each in history.effects],
        }

    def _lines(self, rows: list[dict[str, Any]]) -> Iterator[list[str]]:
        def line(heading: str, key: str, shown: Callable[[Any], str] = str) -> list[str]:
            return [heading, *("-" if row[key] is None else shown(row[key]) for row in rows)]

        yield line("method", "method")
        yield line("winner", "config")
        yield line("arm", "arm")
        yield from [line("status", "status")] * any(row["status"] == "partial" for row in rows)
        yield from (line(key, key, number) for key in ("score", "std", "confirmed"))
        yield line("constant guess", "baseline", number)
        yield line("gap", "gap", results.signed)
        yield line("dev-row noise", "dev_noise", number)
        scored = [{(task, own["metric"]): own for task, own in r["tasks"].items()} for r in rows]
        for prefix, value, guess in (("", "dev", "baseline"), ("test ", "test", "test_baseline")):
            for task, metric in dict.fromkeys(pair for own in scored for pair in own):
                cells = (own.get((task, metric), {}) for own in scored)
                shown = (_beside_guess(cell.get(value), cell.get(guess)) for cell in cells)
                yield [f"{prefix}{task} ({metric})", *shown]
        yield line("params", "parameters", millions)
        yield line("MB", "megabytes", rounded)
        yield line("rows/s", "rows_per_second", speed)
        yield line("winner's seeds", "seeds")
        yield from (line(key, key) for key in ("folds", "configurations", "trials"))
        yield line("training time", "train_seconds", duration)
        for key in self._keys:
            yield [short_key(key), *_told_apart([row["params"] for row in rows], key)]

    def _shared_arms(self) -> list[tuple[str, str]]:
        counts = Counter(arm for run in self._runs for arm in run.arms)
        return [arm for arm, count in counts.items() if count > 1]

    def _notes_on_arms(self) -> Iterator[str]:
        if shared := self._shared_arms():
            yield "Each arm minus its base, with the 95% interval and the verdict of its own run."
        for arm in shared:
            effects = [run.arms[arm] for run in self._runs if arm in run.arms]
            known = [each for each in effects if each.settings]  # format 1 has none
            for what, values in (
                ("settings", [each.settings for each in known]),
                ("base values", [each.base_settings for each in known]),
                ("scored tasks", [set(each.tasks) for each in effects if each.tasks]),
                ("margins", [each.margin for each in effects if each.margin is not None]),
            ):
                if any(each != values[0] for each in values):
                    yield f"The runs have different {what} for {results.arm_name(effects[0])}."
        for run in self._runs:
            if own := len(run.arms.keys() - set(shared)):
                yield f"{run.name} has {counted(own, 'arm')} that no other run has."


def _verdict(effect: Effect | None) -> str:
    if effect is None or effect.delta is None:
        return "not run" if effect else "-"
    bounds = f" ({results.interval(effect)})" if effect.low is not None else ""
    return f"{results.signed(effect.delta)}{bounds} {effect.verdict}"


def _beside_guess(value: float | None, guess: float | None) -> str:
    return number(value) + ("" if None in (value, guess) else f" (guess {number(guess)})")


def _told_apart(params: list[dict[str, Any]], key: str) -> list[str]:
    """In full, where rounding would make different values look the same."""
    short, full = ([show(e[key]) if key in e else "-" for e in params] for show in (setting, label))
    return short if len(set(short)) == len(set(full)) else full
