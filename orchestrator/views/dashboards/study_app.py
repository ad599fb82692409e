"""optuna-dashboard over the study that a run's history amounts to."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any
from wsgiref.types import StartResponse

import optuna
import optuna_dashboard
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState
from werkzeug import Response

from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.run.ranking import ConfigResult, rank_configs, result_of
from orchestrator.run.standing import dev_sets, winners_standing
from orchestrator.schedule.study import optuna_params
from orchestrator.spec.space import Space
from orchestrator.views.dashboards.labels import ARM, varied_settings
from orchestrator.views.report.importance import importance

_STATES = {
    "complete": TrialState.COMPLETE,
    "tuning": TrialState.PRUNED,
    "pruned": TrialState.PRUNED,
    "running": TrialState.RUNNING,
}
# It has no read-only mode, and says nothing when a note is refused. So nothing offers to write.
_EDIT_NOTE = '.MuiCardContent-root > button > [data-testid="EditIcon"]'
_CONTROLS = (
    'li[title="Note"]',
    f".MuiCard-root:has(> {_EDIT_NOTE})",
    f"h5:has(+ .MuiCard-root > {_EDIT_NOTE})",
    '[aria-label="rename study"]',
    '[aria-label="delete study"]',
    'button:has([data-testid="AddBoxIcon"])',  # creates a study
    'button:has([data-testid="StopCircleIcon"])',  # fails a trial
)
_NO_BARS = (
    "#graph-hyperparameter-importances:empty::before { content: 'Only settings that matter beyond "
    "noise appear here, as in report.html. An ablation has its verdicts there instead.' }"
)
_STYLE = f"<style>{', '.join(_CONTROLS)} {{ display: none !important }} {_NO_BARS}</style>"


class StudyApp:
    """A WSGI application. Optuna cannot reopen a trial, as more seeds do, so it starts anew."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.reading = threading.Lock()  # whoever changes the history holds it
        self.follow(History())

    def follow(self, history: History) -> None:
        storage, name = optuna.storages.InMemoryStorage(), self._folder.root.name
        study = optuna.create_study(storage=storage, study_name=name, direction="maximize")
        if history.launches:
            study.set_user_attr("score", str(history.formula))
            study.add_trials(_shown_trials(history))
        self._app, self._history = optuna_dashboard.wsgi(storage), history
        self._shares: dict[str, float] | None = None

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"].rstrip("/").endswith("/param_importances"):
            return self._importances()(environ, start_response)
        response = Response.from_app(self._app, environ)
        if response.mimetype == "text/html" and environ["REQUEST_METHOD"] == "GET":
            response.data = response.data.replace(b"</head>", f"{_STYLE}</head>".encode())
            response.cache_control.no_store = True
        return response(environ, start_response)

    def _importances(self) -> Response:
        """The report's. optuna-dashboard's own would give shares to noise, and other ones."""
        with self.reading:
            folder, history = self._folder, self._history
            if self._shares is None and history.launches:
                dev, standing = dev_sets(folder, history), winners_standing(folder, history)
                self._shares = importance(folder, history, dev, standing) or {}
            shares = self._shares or {}
        rows = [{"name": name, "importance": share} for name, share in shares.items()]
        answer = {"param_importances": [rows] if rows else []}
        return Response(json.dumps(answer), mimetype="application/json")


def _shown_trials(history: History) -> Iterator[FrozenTrial]:
    """One for each configuration."""
    space, varied = Space.from_json(history.launch.space), varied_settings(history)
    choices: dict[str, set[Any]] = defaultdict(set)
    for key, value in (item for own in varied.values() for item in own.items()):
        choices[key].add(value)
    of_arms = {key: CategoricalDistribution(sorted(values)) for key, values in choices.items()}
    ranks = {e.config.id: rank for rank, e in enumerate(rank_configs(history), 1) if e.is_ranked}
    for config in history.configs.values():
        result, own = result_of(config, history), varied[config.id]
        params, distributions = optuna_params(space, config.point) if space else (own, of_arms)
        state = _state_of(result)
        has_value = result.is_comparable and state in (TrialState.COMPLETE, TrialState.PRUNED)
        attributes = {
            ARM: own.get(ARM),
            "config": config.id,
            "rank": ranks.get(config.id),
            "status": result.status,
            "seeds": result.seeds,
            "confirmed": result.confirmed,
            "best_trial": result.best_trial and result.best_trial.id,
            "scored only on": None if result.is_comparable else ",".join(config.scored_on),
        }
        shown = optuna.trial.create_trial(
            state=state,
            value=result.score if has_value else None,
            params=params,
            distributions=dict(distributions),
            intermediate_values=_mean_curve(result, history) if result.is_comparable else {},
            user_attrs={key: value for key, value in attributes.items() if value is not None},
        )
        shown.datetime_start = config.began
        shown.datetime_complete = config.latest if state.is_finished() else None
        yield shown


def _state_of(result: ConfigResult) -> TrialState:
    if result.status == "partial" and not any(e.cause for e in result.config.trials.values()):
        return TrialState.RUNNING
    if result.status == "complete" and not result.is_comparable:
        return TrialState.PRUNED  # a complete one needs a value, and its score is over fewer tasks
    return _STATES.get(result.status, TrialState.FAIL)


def _mean_curve(result: ConfigResult, history: History) -> dict[int, float]:
    """Over the trials in its score, since one seed or fold may lie far from that."""
    counted = [history.trials[each.trial] for each in result.counted]
    curves = (trial.epochs for trial in counted or list(result.config.trials.values())[:1])
    return {own[0].epoch: fmean(e.score for e in own) for own in zip(*curves, strict=False)}
