"""A run's results as Arrow tables; `.to_pandas()` or `.to_pylist()` takes them further."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mtmodel.common.errors import InputError, suggest
from mtmodel.common.storage import Location
from orchestrator.run.arrow_tables import as_table, effects_table, trials_table
from orchestrator.run.dev_rows import DevRows
from orchestrator.run.folder import RunFolder
from orchestrator.run.predictions import held_out, held_out_probabilities
from orchestrator.run.ranking import winner_of, winners_test_scores
from orchestrator.run.rounds import round_of
from orchestrator.run.standing import baselines_of, dev_sets
from orchestrator.run.tables import leaderboard_rows
from orchestrator.views.summary import Summary

if TYPE_CHECKING:
    from mtmodel.inference.predictor import Predictor


class Run:
    def __init__(self, folder: str | Path) -> None:
        self._folder = RunFolder(Location.of(folder))
        self._history = self._folder.history()

    def __repr__(self) -> str:
        return self._summary.text()

    def _repr_html_(self) -> str:
        return self._summary.html()

    @cached_property
    def _summary(self) -> Summary:
        return Summary.of(self._folder, self._history)

    @property
    def folder(self) -> str:
        return str(self._folder.root)

    @property
    def winner(self) -> dict[str, Any] | None:
        """The leaderboard's first row, once a trial has completed."""
        return leaderboard_rows(self._history)[0] if winner_of(self._history) else None

    @property
    def leaderboard(self) -> pa.Table:
        return as_table(leaderboard_rows(self._history))

    @property
    def trials(self) -> pa.Table:
        return trials_table(self._history)

    @property
    def effects(self) -> pa.Table:
        return effects_table(self._history)

    @property
    def epochs(self) -> pa.Table:
        """A row for each epoch of each trial."""
        rows = []
        for trial in self._history.trials.values():
            for epoch in trial.epochs:
                row = {"trial": trial.id, "config": trial.config, "seed": trial.seed}
                row |= {"epoch": epoch.epoch, "score": epoch.score}
                for part in ("dev", "loss", "examples", "notes"):
                    row |= {f"{part}.{key}": each for key, each in getattr(epoch, part).items()}
                rows.append(row | {"train_seconds": epoch.train_seconds})
        return as_table(rows)

    @property
    def baselines(self) -> dict[str, float]:
        """Each task's metric on the dev rows under the best constant guess."""
        return baselines_of(dev_sets(self._folder, self._history))

    @property
    def test_scores(self) -> dict[str, float]:
        """The winner's, for the tasks that have a test file."""
        return winners_test_scores(self._history)

    def refit(
        self,
        out: str | Path,
        trial: str | int | None = None,
        data_dir: str | Path | None = None,
        *,
        encoder: str | Path | None = None,
        plugins: Sequence[str | Path] = (),
        device: str | None = None,
        micro_batch_size: int | None = None,
    ) -> "Predictor":
        """Trains the winner on train and dev together, as `mtsweep refit` does, and loads it.

        After an interrupt, the same call goes on from its checkpoint.
        """
        from mtmodel.config.plugins import load_plugins
        from mtmodel.inference.predictor import Predictor
        from mtsweep.arguments import refit_fields
        from mtsweep.process import run_in_child

        fields = refit_fields(out, trial, data_dir, encoder, plugins)
        fields |= {"run": self.folder, "device": device, "micro_batch_size": micro_batch_size}
        folder = run_in_child(fields, "refit")
        load_plugins(fields["plugins"])
        return Predictor(Location.of(folder), device)

    def predictions(self, task: str, trial: str | None = None) -> pa.Table:
        """The dev rows with a trial's predictions and probabilities at its best epoch.

        By default the winner's, which under cross-validation are those of a whole round.
        """
        chosen = self._history.trials.get(trial) if trial else winner_of(self._history)
        if chosen is None or chosen.best is None:
            raise InputError(f"{self._folder.root} has no result of {trial or 'a winner'}.")
        if task not in chosen.best.dev:
            raise InputError(f"that trial has no task '{task}'. {suggest(task, chosen.best.dev)}")
        epochs = [chosen.best] if trial else round_of(chosen, self._history)
        dev = dev_sets(self._folder, self._history)
        if not (own := held_out(self._folder, self._history, epochs, dev)):
            raise InputError(f"{self._folder.root} has lost the dev rows or these predictions.")
        rows = DevRows.read(self._folder.dev_rows(task)).at(own[task].rows)
        found = own[task].predictions
        texts = dict(zip(("text", "text_pair"), rows.texts, strict=False))
        labels = {"label": rows.spelt(rows.targets), "prediction": rows.spelt(found.values)}
        places = {"file": rows.files, "line": rows.lines, "fold": rows.folds}
        given = {name: values for name, values in places.items() if values is not None}
        chances = held_out_probabilities(self._folder, self._history, epochs, task, dev[task])
        # The last classes may be those that no train row has.
        columns = zip(rows.classes, () if chances is None else chances.T, strict=False)
        probabilities = {f"probability.{name}": column for name, column in columns}
        return pa.table(given | texts | labels | probabilities)
