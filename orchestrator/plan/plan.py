"""A sweep with its data and encoders at hand: every point of the space can now be resolved."""

import dataclasses
import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from mtmodel import NUMERICS_VERSION
from mtmodel.common.errors import ImpossibleSettings, InputError
from mtmodel.common.hashing import digest
from mtmodel.config.resolved import TrialConfig, resolve
from mtmodel.inference.description import Columns, Description
from mtmodel.nn.encoders.pretrained import Pretrained, load_pretrained
from mtmodel.optim.balancing import BALANCERS
from mtmodel.tasks.task import Task, require_usable, tokenise
from mtmodel.training.loop import TrialInputs
from orchestrator.plan.survey import Survey, survey_ablation, survey_space
from orchestrator.run.records import Proposed
from orchestrator.spec.space import Values, label
from orchestrator.spec.sweep import Sweep
from orchestrator.spec.trial_keys import DEFAULTS, to_settings
from orchestrator.stats.score import ScoreFormula, make_formula

_ID_LENGTH = 12


@dataclass(frozen=True)
class Resolved:
    config_id: str  # the same for all its seeds
    trial_id: str
    encoder: str
    config: TrialConfig


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    tasks: dict[str, Task]
    encoders: dict[str, Pretrained]
    formula: ScoreFormula

    def resolve(self, settings: Values, auto_precision: str, seed: int | None = None) -> Resolved:
        trial = to_settings(settings if seed is None else settings | {"seed": seed})
        encoder = self.encoders[trial.encoder]
        config = resolve(trial, self.tasks, encoder.architecture, auto_precision)
        computed = dataclasses.asdict(config)
        del computed["seed"]
        for task in computed["tasks"].values():
            del task["labels"]["classes"], task["kind"]  # their spelling changes nothing
            del task["labels"]["is_declared"]
        del computed["variants"]
        data = {name: self.tasks[name].fingerprint for name in config.tasks}
        formula = self.formula.over(config.tasks)
        score = {task: [share, formula.terms[task].slope] for task, share in formula.shares.items()}
        parts = [NUMERICS_VERSION, computed, data, encoder.fingerprint, score, self._plugin_hashes]
        identity = digest(parts)
        trial_id = digest([identity, config.seed])
        return Resolved(identity[:_ID_LENGTH], trial_id[:_ID_LENGTH], trial.encoder, config)

    def proposal(self, point: Values, auto_precision: str) -> Proposed:
        settings = self.sweep.trial | point
        resolved = self.resolve(settings, auto_precision)
        scored_on = list(self.formula.over(resolved.config.tasks).terms)
        return Proposed(resolved.config_id, point, settings, scored_on)

    def ablation_points(self, changes: Values) -> list[Values]:
        """An arm's different configurations: one for each candidate that it is tuned over."""
        assert self.sweep.ablation
        points: dict[str, Values] = {}
        for candidate in self.sweep.ablation.candidates(self.sweep.trial | changes):
            try:
                resolved = self.resolve(self.sweep.trial | changes | candidate, "auto")
            except ValidationError as error:  # a factor has led out of the key's range
                raise ImpossibleSettings(f"tuning leads to {label(candidate)}.") from error
            points.setdefault(resolved.config_id, changes | candidate)
        return list(points.values())

    def description(self, settings: Values, precision: str, origin: dict[str, Any]) -> Description:
        resolved = self.resolve(settings, precision)
        encoder, tasks = self.encoders[resolved.encoder], resolved.config.tasks
        columns = {name: Columns.of(self.tasks[name]) for name in tasks}
        origin = origin | {"encoder": resolved.encoder, "settings": settings}
        return Description(
            resolved.config, encoder.architecture, encoder.fingerprint, columns, origin
        )

    @cached_property
    def _plugin_hashes(self) -> dict[str, str]:
        return {each.name: hashlib.sha256(each.source).hexdigest() for each in self.sweep.plugins}

    @cached_property
    def trial_inputs(self) -> dict[str, TrialInputs]:
        return {
            name: TrialInputs(
                encoder.architecture,
                encoder.weights,
                {task: tokenise(rows, encoder.tokenizer) for task, rows in self.tasks.items()},
            )
            for name, encoder in self.encoders.items()
        }

    @cached_property
    def survey(self) -> Survey:
        return survey_ablation(self) if self.sweep.ablation else survey_space(self)

    @property
    def configurations(self) -> int:
        """How many the run will have tried at its end, as far as can be told."""
        return self.survey.configurations

    @property
    def confirmed(self) -> int:
        return min(self.sweep.search.confirm, self.configurations)

    @property
    def trials(self) -> int:
        """If none is pruned, and both halves of the dev rows tune alike."""
        return self.survey.trials + self.confirmed * len(self.sweep.confirm_seeds)

    def definition(self) -> dict[str, str]:
        """All that must stay the same for a run to be continued; its budget may change."""
        sweep, search = self.sweep, self.sweep.search
        fixed = {
            key: value
            for key, value in (DEFAULTS | sweep.trial).items()
            if not sweep.space.always_sets(key)
        }
        ablation = sweep.ablation.describe() if sweep.ablation else {}
        pruner = f"asha, grace {search.grace}, reduction {search.reduction}"
        return {
            **{f"trial.{key}": label(value) for key, value in fixed.items()},
            **{f"space.{key}": text for key, text in sweep.space.describe().items()},
            **{f"ablation.{key}": text for key, text in ablation.items()},
            "search.method": search.method,
            "search.seed": str(search.seed),
            "search.pruner": pruner if search.prunes else "none",
            "score": str(self.formula),
            **{f"data of {name}": task.fingerprint for name, task in self.tasks.items()},
            **{f"metric of {name}": task.spec.metric_name for name, task in self.tasks.items()},
            **{
                f"class weights of {name}": digest(task.labels.weights)
                for name, task in self.tasks.items()
                if task.labels.weights
            },
            **{f"plug-in {name}": content for name, content in self._plugin_hashes.items()},
            **{f"content of {name}": each.fingerprint for name, each in self.encoders.items()},
            "version of the numerics": str(NUMERICS_VERSION),
        }


def make_plan(sweep: Sweep) -> Plan:
    trained = [set(tasks or sweep.task_set.specs) for tasks in sweep.values_of("train_tasks")]
    scored = trained[0] if sweep.ablation else set.intersection(*trained)  # the first is the base
    _check_comparable(sweep, scored)
    pacing = (tasks or () for tasks in sweep.values_of("paced_by"))
    tasks = sweep.task_set.load(set().union(*trained, *pacing))
    require_usable(tasks.values())
    metrics = {name: task.spec.metric_name for name, task in tasks.items() if name in scored}
    targets = {name: task.train.targets for name, task in tasks.items()}
    encoders = {name: load_pretrained(name) for name in dict.fromkeys(sweep.values_of("encoder"))}
    plan = Plan(sweep, tasks, encoders, make_formula(sweep.score, metrics, targets))
    if not plan.survey.distinct:
        raise InputError("\n".join(plan.survey.impossible[:5]))
    for each in plan.survey.distinct:
        _check_strategy(sweep, each.config)
        if (
            sweep.execution.activation_checkpointing
            and not encoders[each.encoder].architecture.can_recompute
        ):
            raise InputError(
                f"workers.activation_checkpointing: {each.encoder} has none. Remove it."
            )
    return plan


def _check_strategy(sweep: Sweep, config: TrialConfig) -> None:
    """Refused, not skipped: the strategy must not decide which trials a sweep has."""
    compares_gradients = BALANCERS[config.balancing].compares_gradients
    if compares_gradients and not sweep.execution.has_task_gradients:
        raise InputError(
            f"balancing: {config.balancing} needs each task's whole gradient, which "
            f"workers.strategy: {sweep.execution.strategy} never has. Use zero2."
        )


def _check_comparable(sweep: Sweep, always_trained: set[str]) -> None:
    """Scores are compared only over the same tasks."""
    if not always_trained:
        raise InputError(
            "space.train_tasks: no task is in every choice, so the trials cannot be compared. "
            "Put one task in all of them."
        )
    for task in sweep.score if isinstance(sweep.score, dict) else ():
        if task not in always_trained:
            raise InputError(
                f"score.{task}: not every trial trains this task. Add it to train_tasks, "
                "or take it out of the score."
            )
