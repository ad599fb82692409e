"""A sweep with its data and encoders at hand: every point of the space can now be resolved."""

import hashlib
import importlib.util
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from mtmodel.common.errors import ImpossibleSettings, InputError
from mtmodel.common.hashing import digest
from mtmodel.config.identity import NUMERICS_VERSION, identity_of, revisions_of
from mtmodel.config.resolution import resolve
from mtmodel.config.resolved import TrialConfig
from mtmodel.inference.description import Columns, Description
from mtmodel.nn.encoders.pretrained import Pretrained
from mtmodel.optim.balancers import BALANCERS
from mtmodel.tasks.task import Task, require_usable, tokenise
from mtmodel.training.kept_heads import TrainedHeads
from mtmodel.training.loop import TrialInputs
from orchestrator.plan.encoders import load_encoder, starting_parts
from orchestrator.plan.label_settings import require_takers
from orchestrator.plan.resolved import Resolved
from orchestrator.plan.sizes import require_linear_layers
from orchestrator.plan.survey import Survey, survey_ablation, survey_space
from orchestrator.spec.space import Values, label
from orchestrator.spec.sweep import Sweep
from orchestrator.spec.trial_keys import to_settings, value_in_effect
from orchestrator.stats.dev_set import DevSet
from orchestrator.stats.score import ScoreFormula, make_formula

_ID_LENGTH = 12


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    tasks: dict[str, Task]
    encoders: dict[str, Pretrained]
    formula: ScoreFormula
    heads: dict[str, TrainedHeads]  # of the encoders that are exported models

    def resolve(self, settings: Values, auto_precision: str, seed: int | None = None) -> Resolved:
        trial = to_settings(settings if seed is None else settings | {"seed": seed})
        encoder = self.encoders[trial.encoder]
        folds = self.sweep.search.folds
        config = resolve(trial, self.tasks, encoder.architecture, auto_precision, folds)
        heads = self.heads.get(trial.encoder)
        if heads and (heads.config.norm, config.norm) == ("pre", "post"):
            raise ImpossibleSettings(f"{trial.encoder} was trained with norm: pre. Set that too.")
        identity = self._identity(config, trial.encoder)
        trial_id = digest([identity, config.seed])
        phase = self._identity(config.pretraining, trial.encoder) if config.pretraining else None
        return Resolved(identity[:_ID_LENGTH], trial_id[:_ID_LENGTH], trial.encoder, config, phase)

    def _identity(self, config: TrialConfig, encoder: str) -> str:
        data = {name: self.tasks[name].fingerprint for name in config.tasks}
        formula = self.formula.over([name for name, task in config.tasks.items() if task.metric])
        score = {task: [share, formula.terms[task].slope] for task, share in formula.shares.items()}
        content = self.encoders[encoder].fingerprint
        parts = [NUMERICS_VERSION, identity_of(config), data, content, score, self.plugin_hashes]
        more = [
            revisions_of(config),
            self.start_of(config, encoder),
            config.pretraining and self._identity(config.pretraining, encoder),
        ]
        return digest([*parts, *filter(None, more)])

    def start_of(self, config: TrialConfig, encoder: str) -> dict[str, str]:
        return starting_parts(config, self.encoders[encoder], self.heads.get(encoder))

    @cached_property
    def shared_phases(self) -> set[str]:
        """The ids of the `pretrain_tasks` phases that several configurations start from."""
        counts = Counter(each.pretraining_id for each in self.survey.distinct)
        return {phase for phase, count in counts.items() if phase and count > 1}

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

    def value_in_effect(self, settings: Values, key: str) -> Any:
        """Also where the default follows from the tasks."""
        value, parts = value_in_effect(settings, key, self.sweep.task_set.specs), key.split(".")
        if key == "train_tasks":
            return self.sweep.tasks_of(settings)
        if value is None and parts[0] == "per_task" and parts[2] == "loss":
            task = self.resolve(settings, "auto").config.tasks.get(parts[1])
            return task and task.loss
        return value

    def description(self, settings: Values, precision: str, origin: dict[str, Any]) -> Description:
        resolved = self.resolve(settings, precision)
        encoder, tasks = self.encoders[resolved.encoder], resolved.config.tasks
        columns = {name: Columns.of(self.tasks[name]) for name in tasks}
        origin = origin | {"encoder": resolved.encoder, "settings": settings}
        return Description(
            resolved.config, encoder.architecture, encoder.fingerprint, columns, origin
        )

    @cached_property
    def plugin_hashes(self) -> dict[str, str]:
        return {each.name: hashlib.sha256(each.source).hexdigest() for each in self.sweep.plugins}

    @cached_property
    def trial_inputs(self) -> dict[str, TrialInputs]:
        return {
            name: TrialInputs(
                encoder.architecture,
                encoder.weights,
                {task: tokenise(rows, encoder.tokenizer) for task, rows in self.tasks.items()},
                self.heads.get(name),
                encoder.lm_head,
                len(encoder.tokenizer.backend_tokenizer.to_str(pretty=True).encode()),
            )
            for name, encoder in self.encoders.items()
        }

    @cached_property
    def dev_sets(self) -> dict[str, DevSet]:
        return {
            name: DevSet(task.metric, task.dev.targets, task.dev.blocks, task.folds)
            for name, task in self.tasks.items()
        }

    @cached_property
    def survey(self) -> Survey:
        if self.sweep.ablation:
            return survey_ablation(self.sweep, self._resolve_arm)
        return survey_space(self.sweep, self._resolve_point)

    @property
    def lora_encoders(self) -> dict[str, Pretrained]:
        """Those that some trial may train with LoRA. A sample of the space could miss one."""
        sweep, survey = self.sweep, self.survey
        is_asked = sweep.trial.get("lora_rank") or "lora_rank" in sweep.space.searched_keys()
        if is_asked and not survey.is_exhaustive:
            return self.encoders
        return {e.encoder: self.encoders[e.encoder] for e in survey.distinct if e.config.lora_rank}

    def configurations_at(self, point: Values) -> list[Resolved]:
        """For one of the survey's points."""
        return self._resolve_arm(point) if self.sweep.ablation else [self._resolve_point(point)]

    def _resolve_point(self, point: Values) -> Resolved:
        return self.resolve(self.sweep.trial | point, "auto")

    def _resolve_arm(self, changes: Values) -> list[Resolved]:
        candidates = list(map(self._resolve_point, self.ablation_points(changes)))
        if not self.formula.over(candidates[0].config.tasks).terms:
            raise ImpossibleSettings("it trains none of the tasks in the base's score.")
        return candidates

    @property
    def configurations(self) -> int:
        """How many the finished run will have tried; an upper bound for a large space."""
        return self.survey.configurations

    @cached_property
    def may_stop_early(self) -> bool:
        """Whether some trial has enough epochs for `search.patience` to spare one."""
        longest = max(
            each.config.epochs - each.config.frozen_epochs for each in self.survey.distinct
        )
        return 0 < self.sweep.search.patience_epochs < longest - 1

    @property
    def confirmed(self) -> int:
        return min(self.sweep.search.confirm, self.configurations)

    @property
    def trials(self) -> int:
        """Assuming that none is pruned, and that both dev halves pick the same tuned values."""
        return self.survey.trials + self.confirmed * len(self.sweep.confirm_seeds)

    @property
    def most_trials(self) -> int:
        """If, under `seeds: auto`, every arm takes all the seeds that it may."""
        looks = self.sweep.search.looks
        return self.trials + self.survey.compared * (looks[-1] - looks[0])


def make_plan(sweep: Sweep) -> Plan:
    trained = [set(tasks or sweep.task_set.specs) for tasks in sweep.values_of("train_tasks")]
    scored = trained[0] if sweep.ablation else set.intersection(*trained)  # the first is the base
    _check_comparable(sweep, scored)
    pacing = (own or () for key in ("paced_by", "pretrain_tasks") for own in sweep.values_of(key))
    tasks = sweep.task_set.load(set().union(*trained, *pacing), sweep.search.folds)
    require_usable(tasks.values())
    require_takers(sweep, tasks)
    if sweep.ablation and sweep.ablation.tests_arms and not any(e.test for e in tasks.values()):
        raise InputError("ablation.test: no task has a `test` file. Give one, or remove this key.")
    metrics = {name: task.spec.metric_name for name, task in tasks.items() if name in scored}
    if isinstance(sweep.score, str):
        metrics = {k: v for k, v in metrics.items() if not tasks[k].kind.is_auxiliary} or metrics
    targets = {name: task.dev.targets for name, task in tasks.items()}
    loaded = {name: load_encoder(name) for name in dict.fromkeys(sweep.values_of("encoder"))}
    encoders = {name: encoder for name, (encoder, _) in loaded.items()}
    heads = {name: own for name, (_, own) in loaded.items() if own}
    _check_unseen(tasks, heads)
    plan = Plan(sweep, tasks, encoders, make_formula(sweep.score, metrics, targets), heads)
    if not plan.survey.distinct:
        raise InputError("\n".join(plan.survey.impossible[:5]))
    for name, encoder in plan.lora_encoders.items():
        require_linear_layers(name, encoder.architecture)
    for each in plan.survey.distinct:
        for stage in each.config.stages:
            _check_strategy(sweep, stage)
            _check_installed(stage.balancing)
        if (
            sweep.execution.activation_checkpointing
            and not encoders[each.encoder].architecture.can_recompute
        ):
            raise InputError(
                f"workers.activation_checkpointing: {each.encoder} has none. Remove it."
            )
    return plan


def _check_unseen(tasks: dict[str, Task], heads: dict[str, TrainedHeads]) -> None:
    for encoder, own in heads.items():
        for name in (name for name, e in tasks.items() if e.dev.fingerprint in own.learnt_dev):
            raise InputError(
                f"{encoder} was refitted on the dev rows of {name}, so they cannot score it. Give "
                "the task other dev rows, or use the model from before the refit."
            )
        trained = (name for stage in own.config.stages for name in stage.tasks)
        for name in (name for name in trained if name in tasks and tasks[name].is_pooled):
            raise InputError(
                f"search.folds: {encoder} was trained on a task {name}, so the folds could score "
                "it on its own train rows. Remove search.folds, or use a pre-trained encoder."
            )
        draws = ((name, stage.draws[name]) for stage in own.config.stages for name in stage.tasks)
        for name, draw in draws:
            task = tasks.get(name)  # a fold's model keeps no hash of its rows, but their count
            if task and draw.held_out and draw.rows == len(task.train) + len(task.dev):
                raise InputError(
                    f"{encoder} is from cross-validation, and trained on most dev rows of {name} "
                    "too. Give the task other dev rows, or use a pre-trained encoder."
                )


def _check_strategy(sweep: Sweep, config: TrialConfig) -> None:
    """Refused, not skipped: the strategy must not decide which trials a sweep has."""
    compares_gradients = BALANCERS[config.balancing].compares_gradients
    if compares_gradients and not sweep.execution.has_task_gradients:
        raise InputError(
            f"balancing: {config.balancing} needs each task's whole gradient, which "
            f"workers.strategy: {sweep.execution.strategy} never has. Use zero2."
        )


def _check_installed(balancing: str) -> None:
    if needed := BALANCERS[balancing].extra:
        module, extra = needed
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"balancing: {balancing} needs {module}. Install mtsweep's {extra} extra."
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
