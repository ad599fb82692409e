"""What each launch writes first, so that the run folder can be read without the data files."""

import dataclasses
import importlib.metadata
from contextlib import suppress

from mtmodel.config.settings import TaskSettings
from mtmodel.inference.export import save_base_weights, save_tokenizer_and_plugins
from orchestrator.plan.plan import Plan
from orchestrator.run.dev_rows import DevRows
from orchestrator.run.folder import RunFolder
from orchestrator.run.records import Launched
from orchestrator.spec.saving import data_folder
from orchestrator.spec.trial_keys import DEFAULTS

_LIBRARIES = ("mtsweep", "torch", "transformers", "ray", "optuna")


def prepare_folder(folder: RunFolder, plan: Plan) -> None:
    for name, task in plan.tasks.items():
        DevRows.of(task).write(folder.dev_rows(name))
    for encoder in plan.encoders.values():
        save_tokenizer_and_plugins(
            folder.encoder_files(encoder.fingerprint), encoder.tokenizer, plan.sweep.plugins
        )
    for encoder in plan.lora_encoders.values():
        save_base_weights(folder.base_weights(encoder.fingerprint), encoder.weights)


def launch_record(plan: Plan, command: list[str], auto_precision: str) -> Launched:
    sweep, task_set = plan.sweep, plan.sweep.task_set
    # A later sweep finds a dict as reproduce/ has it.
    data_dir = data_folder(task_set) if task_set.is_dict else task_set.data_dir
    data = {
        name: {
            "metric": task.spec.metric_name,
            "train_rows": len(task.train) - sum(task.held_out) // sweep.search.folds,
            "dev_rows": len(task.dev),
            "dev_in_train": task.dev.overlap,
            "absent_from_dev": task.absent_classes(task.dev),
            "hash": task.fingerprint,
        }
        for name, task in plan.tasks.items()
    }
    return Launched(
        command=command,
        versions=_versions(),
        tasks=task_set.reference,
        data_dir=str(data_dir) if data_dir else None,
        data=data,
        score=sweep.score,
        terms=dataclasses.asdict(plan.formula)["terms"],
        method=sweep.search.method,
        space=dataclasses.asdict(sweep.space),
        seeds=list(sweep.seeds),
        confirm_seeds=list(sweep.confirm_seeds),
        auto_precision=auto_precision,
        folds=sweep.search.folds,
        tests_arms=bool(sweep.ablation and sweep.ablation.tests_arms),
        defaults=TaskSettings().model_dump() | DEFAULTS,
    )


def _versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):  # a job's code is not installed
            versions[name] = importlib.metadata.version(name)
    return versions
