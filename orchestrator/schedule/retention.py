"""Which files stay on the disk: the best few models, and unfinished trials' checkpoints."""

from collections.abc import Callable

from mtmodel.common.storage import Location
from mtmodel.training.checkpoints import Checkpoints
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History, Trial
from orchestrator.run.ranking import best_model, by_rank, by_searched_score, result_of
from orchestrator.spec.options import Search


class Retention:
    def __init__(
        self,
        folder: RunFolder,
        history: History,
        search: Search,
        settings_of: Callable[[Trial], bytes],
    ) -> None:
        self._folder, self._history, self._search = folder, history, search
        self._settings_of = settings_of
        self._with_weights: dict[str, Trial] = {}  # ended trials that still have weights
        self._described: set[str] = set()
        # Any arm may yet win with more seeds, or be wanted for the test files.
        self._keeps_every_config = search.method == "ablation"
        for trial in history.trials.values():  # the last launch may have died before cleaning up
            folder.trial(trial.id).folder.discard_partial_files()
            self._delete_stale_files(trial)
        self._evict()

    def can_resume(self, trial: Trial) -> bool:
        """Whether a whole checkpoint is there, with the best weights and the predictions."""
        files, needed = Checkpoints(self._folder.trial(trial.id).folder), self._weights(trial)
        files.discard_damaged_files()
        if files.has_progress(len(trial.epochs)):  # it replaces the last epoch's checkpoint
            needed = needed[:1]
        return all(file.exists() for file in needed + self._predictions(trial))

    def update(self, trial: Trial) -> None:
        """Call it after each of the trial's records."""
        self._delete_stale_files(trial)
        if trial.status != "running":
            self._folder.trial(trial.id).folder.discard_partial_files()
            self._evict()

    def release_losers(self) -> None:
        self._keeps_every_config = False
        self._evict()

    def _delete_stale_files(self, trial: Trial) -> None:
        files, weights = self._folder.trial(trial.id), self._weights(trial)
        self._with_weights.pop(trial.id, None)
        progress = files.progress_file
        # A progress file from an earlier epoch is harmless: it is ignored, then overwritten.
        extra = [progress] if trial.status in ("running", "failed") else [files.settings_file]
        files.keep_only([*weights, *extra, *self._results(trial)])
        has_weights = trial.status != "running" and any(file.exists() for file in weights)
        if has_weights or (trial.status == "failed" and progress.exists()):
            self._with_weights[trial.id] = trial

    def _evict(self) -> None:
        stored = list(self._with_weights.values())
        complete: dict[str, list[Trial]] = {}
        for trial in (each for each in stored if each.status == "complete"):
            complete.setdefault(trial.config, []).append(trial)
        ranking = [result_of(self._history.configs[config], self._history) for config in complete]
        settled = [each for each in ranking if not self._awaits_seeds(each.config.trials)]
        keep = self._search.keep
        leading = sorted(settled, key=by_rank)[:keep]
        leading += sorted(settled, key=by_searched_score)[: max(keep, self._search.confirm)]
        # A seed that failed is tried again, and its configuration may then lead.
        with_failed_seed = [
            e for e in settled if any(t.status == "failed" for t in e.config.trials.values())
        ]
        leading += sorted(with_failed_seed, key=lambda each: -(each.score or 0))[:keep]
        losers = {each.config.id for each in settled} - {each.config.id for each in leading}
        losers = set() if self._keeps_every_config else losers
        leaders = (own for config, own in complete.items() if config not in losers)
        kept = {trial.id for own in leaders for trial in self._contenders(own)}
        failed = [trial.id for trial in stored if trial.status == "failed"]
        for trial in stored:
            files = self._folder.trial(trial.id)
            if trial.id in kept and trial.id not in self._described:
                # Once in each launch, as labels and columns may have been renamed.
                files.settings_file.write_bytes(self._settings_of(trial))
                self._described.add(trial.id)
            elif trial.id not in kept and trial.id not in failed[-keep:]:
                files.keep_only(self._results(trial))
                del self._with_weights[trial.id]

    def _contenders(self, trials: list[Trial]) -> list[Trial]:
        """Of one configuration. Which fold has its best model is known once their round ends."""
        config, folds = self._history.configs[trials[0].config], self._search.folds
        if sum(each.status != "running" for each in config.trials.values()) % folds:
            return trials
        return [*filter(None, [best_model(trials, config, folds)])]

    def _awaits_seeds(self, trials: dict[int, Trial]) -> bool:
        seeds = self._history.launch.seeds
        return any(seed not in trials or trials[seed].status == "running" for seed in seeds)

    def _weights(self, trial: Trial) -> list[Location]:
        """The best epoch's weights, plus the last checkpoint if the trial may be resumed."""
        files, best = self._folder.trial(trial.id), trial.best_until(trial.planned_epochs)
        if best is None or trial.status in ("pruned", "diverged"):
            return []
        if trial.status == "complete":
            return [] if trial.role == "tuning" else [files.weights_file(best.epoch)]
        last = len(trial.epochs)
        return [files.weights_file(best.epoch), files.weights_file(last), files.training_file(last)]

    def _results(self, trial: Trial) -> list[Location]:
        """With the probabilities of each epoch that may count: under folds, the others choose."""
        best, files = trial.best_until(trial.planned_epochs), self._folder.trial(trial.id)
        epochs = trial.epochs if self._search.folds > 1 else [best] if best else []
        return [*self._predictions(trial), *(files.probabilities_file(e.epoch) for e in epochs)]

    def _predictions(self, trial: Trial) -> list[Location]:
        best = trial.best_until(trial.planned_epochs)
        epochs = trial.epochs if self._search.needs_every_epoch else [best] if best else []
        return [self._folder.trial(trial.id).predictions_file(each.epoch) for each in epochs]
