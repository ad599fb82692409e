"""The trackers. Each is set up by its own usual variables, and imported only when asked for."""

import os
from dataclasses import dataclass
from typing import Any

from orchestrator.spec.space import label
from orchestrator.spec.workspace import workspace


@dataclass(frozen=True)
class TrackedTrial:
    run: str  # the run folder's name
    id: str
    status: str
    settings: dict[str, Any]  # with its arm, fold and the like, to group trials by
    epochs: list[dict[str, float]]
    result: dict[str, float]  # of the best epoch; empty if it broke

    @property
    def has_broken(self) -> bool:
        return self.status in ("diverged", "failed")


def _send_to_mlflow(trial: TrackedTrial) -> None:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # TrackerSync retries
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client, name = MlflowClient(), os.environ.get("MLFLOW_EXPERIMENT_NAME", trial.run)
    experiment = os.environ.get("MLFLOW_EXPERIMENT_ID")
    if experiment is None:
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
    tags = {"mtsweep.run": trial.run, "mtsweep.status": trial.status}
    run = client.create_run(experiment, run_name=trial.id, tags=tags).info
    steps = [*enumerate(trial.epochs, start=1), (0, trial.result)]
    client.log_batch(
        run.run_id,
        metrics=[
            Metric(key, value, run.start_time, step)
            for step, metrics in steps
            for key, value in metrics.items()
        ],
        params=[Param(key, label(value)) for key, value in trial.settings.items()],
    )
    ending = {"complete": "FINISHED", "pruned": "KILLED"}.get(trial.status, "FAILED")
    client.set_terminated(run.run_id, ending)


def _send_to_wandb(trial: TrackedTrial) -> None:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    run = wandb.init(
        project=os.environ.get("WANDB_PROJECT", "mtsweep"),
        group=os.environ.get("WANDB_RUN_GROUP", trial.run),
        dir=os.environ.get("WANDB_DIR", str(workspace())),
        name=trial.id,
        config=trial.settings,
        reinit="create_new",
        # The driver's machine, code and output are not the trial's.
        settings=wandb.Settings(
            console="off",
            silent=True,
            login_timeout=1,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        ),
    )
    for step, metrics in enumerate(trial.epochs, start=1):
        run.log(metrics, step=step)
    run.summary.update({**trial.result, "status": trial.status})
    run.finish(exit_code=int(trial.has_broken))


SENDERS = {"mlflow": _send_to_mlflow, "wandb": _send_to_wandb}
