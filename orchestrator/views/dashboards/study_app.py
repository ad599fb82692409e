"""optuna-dashboard over the study that a run's history amounts to."""

from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse

import optuna
import optuna_dashboard
from optuna.trial import FrozenTrial, TrialState
from werkzeug import Response

from orchestrator.run.history import Config, History
from orchestrator.run.ranking import result_of
from orchestrator.schedule.study import optuna_params
from orchestrator.spec.space import Space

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
_STYLE = f"<style>{', '.join(_CONTROLS)} {{ display: none !important }}</style>".encode()


class StudyApp:
    """A WSGI application. Optuna cannot reopen a trial, as more seeds do, so it starts anew."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.follow(History())

    def follow(self, history: History) -> None:
        storage = optuna.storages.InMemoryStorage()
        study = optuna.create_study(storage=storage, study_name=self._name, direction="maximize")
        if history.launches:
            study.set_user_attr("score", str(history.formula))
            space = Space.from_json(history.launch.space)
            # A score over fewer tasks has no place beside the others.
            configs = [c for c in history.configs.values() if result_of(c, history).is_comparable]
            study.add_trials(_shown(config, space, history) for config in configs)
        self._app = optuna_dashboard.wsgi(storage)

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        response = Response.from_app(self._app, environ)
        if response.mimetype == "text/html" and environ["REQUEST_METHOD"] == "GET":
            response.data = response.data.replace(b"</head>", _STYLE + b"</head>")
            response.cache_control.no_store = True
        return response(environ, start_response)


def _shown(config: Config, space: Space, history: History) -> FrozenTrial:
    result, trials = result_of(config, history), list(config.trials.values())
    state = _STATES.get(result.status, TrialState.FAIL)
    if result.status == "partial" and not any(trial.cause for trial in trials):
        state = TrialState.RUNNING
    params, distributions = optuna_params(space, config.point)
    shown = optuna.trial.create_trial(
        state=state,
        value=result.score if state in (TrialState.COMPLETE, TrialState.PRUNED) else None,
        params=params,
        distributions=distributions,
        intermediate_values={
            each.epoch: each.score for trial in trials[:1] for each in trial.epochs
        },
        user_attrs={"config": config.id, "status": result.status} | ({} if space else config.point),
    )
    shown.datetime_start = config.began
    shown.datetime_complete = config.latest if state.is_finished() else None
    return shown
