"""All that must stay the same for a run to be continued. Its budget may change, and it may grow."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import ValidationError

from mtmodel.common.errors import ImpossibleSettings
from mtmodel.common.hashing import digest
from mtmodel.config.identity import NUMERICS_VERSION, identity_of, revisions_of
from orchestrator.plan.plan import Plan
from orchestrator.spec.past_run import Trained
from orchestrator.spec.space import Values, label
from orchestrator.spec.trial_keys import DEFAULTS
from orchestrator.stats.score import without_scales

_TRIAL, _PATIENCE = "trial.", "search.patience"
Entries = Mapping[str, str]
Changes = dict[str, tuple[str | None, str | None]]  # each differing entry: stored, and new


@dataclass(frozen=True)
class Definition:
    entries: Entries
    _plan: Plan

    def changes_from(self, stored: Entries) -> Changes:
        old = stored if stored == self.entries else _normalised(self._plan, stored)
        both = {key: (old.get(key), self.entries.get(key)) for key in {**old, **self.entries}}
        return {key: values for key, values in both.items() if values[0] != values[1]}

    def keeps(self, changes: Changes, read_trained: Callable[[], Trained | None]) -> bool:
        """Whether it has other arms or more values, and still all that the run has trained."""
        is_larger = any(key.startswith(("ablation.steps.", "space.")) for key in changes)
        if not is_larger or not all(_may_change(key, *changes[key]) for key in changes):
            return False
        if (trained := read_trained()) is None:
            return True
        plan = self._plan
        arms = {each.config_id for each in plan.survey.distinct}

        def is_kept(config: str, point: Values) -> bool:
            settings = plan.sweep.trial | point
            is_same = plan.resolve(settings, trained.auto_precision).config_id == config
            return is_same and (
                not plan.sweep.ablation or plan.resolve(settings, "auto").config_id in arms
            )

        with suppress(ImpossibleSettings, KeyError):
            return plan.sweep.space.includes(trained.space) and all(
                is_kept(*each) for each in trained.points.items()
            )
        return False


def _may_change(key: str, old: str | None, new: str | None) -> bool:
    if key.startswith(("ablation.steps.", "ablation.order", "ablation.carry", "space.")):
        return "better" not in (old, new)
    if key == _PATIENCE:
        return False
    # It may be a setting or a file that only the new arms or values have a use for.
    return None in (old, new) and not key.startswith(("ablation.tune.", "trial.seed"))


def definition_of(plan: Plan) -> Definition:
    sweep, search = plan.sweep, plan.sweep.search
    ablation = sweep.ablation.describe() if sweep.ablation else {}
    pruner = f"asha, grace {search.grace}, reduction {search.reduction}"
    entries = {
        **_trial_entries(plan, sweep.trial),
        **{f"space.{key}": text for key, text in sweep.space.describe().items()},
        **{f"ablation.{key}": text for key, text in ablation.items()},
        "search.method": search.method,
        "search.seed": str(search.seed),
        "search.pruner": pruner if search.prunes else "none",
        **({_PATIENCE: str(search.patience_epochs)} if search.patience_epochs else {}),
        **({"search.folds": str(search.folds)} if search.folds > 1 else {}),
        "score": str(plan.formula),
        **{f"data of {name}": task.fingerprint for name, task in plan.tasks.items()},
        **{f"metric of {name}": task.spec.metric_name for name, task in plan.tasks.items()},
        **{
            f"class weights of {name}": digest(task.labels.weights)
            for name, task in plan.tasks.items()
            if task.labels.weights
        },
        **{
            f"threshold of {name}": str(task.labels.threshold)
            for name, task in plan.tasks.items()
            if task.labels.threshold
        },
        **{
            f"label scale of {name}": digest(identity_of(task.labels.scale))
            for each in plan.survey.distinct
            for stage in each.config.stages
            for name, task in stage.tasks.items()
            if task.labels.scale
        },
        **{f"plug-in {name}": content for name, content in plan.plugin_hashes.items()},
        **{f"content of {name}": each.fingerprint for name, each in plan.encoders.items()},
        **{
            f"kept {part} of {each.encoder}": content
            for each in plan.survey.distinct
            for stage in each.config.stages
            for part, content in plan.start_of(stage, each.encoder).items()
        },
        "version of the numerics": str(NUMERICS_VERSION),
        **{
            f"revision of {variant}": str(revision)
            for each in plan.survey.distinct
            for variant, revision in revisions_of(each.config).items()
        },
    }
    return Definition(entries, plan)


def with_patience_of(stored: Entries, plan: Plan) -> Plan:
    """A run that began without patience goes on without it under `auto`."""
    search, patience = plan.sweep.search, int(stored.get(_PATIENCE, 0))
    if search.patience_epochs == patience:
        return plan
    search = search.model_copy(update={"patience": patience})
    return replace(plan, sweep=replace(plan.sweep, search=search))


def _normalised(plan: Plan, stored: Entries) -> Entries:
    """Run folder format 1 lists every trial key, whether it was set or had an effect or not."""
    trial = {k.removeprefix(_TRIAL): _parsed(v) for k, v in stored.items() if k.startswith(_TRIAL)}
    others = {key: text for key, text in stored.items() if not key.startswith(_TRIAL)}
    # An error's scale follows from the data, which has entries of its own. A run keeps its first.
    if without_scales(others.get("score", "")) == without_scales(str(plan.formula)):
        others["score"] = str(plan.formula)
    if (search := plan.sweep.search).patience == "auto" and search.patience_epochs:
        others.setdefault(_PATIENCE, str(search.patience_epochs))  # see `with_patience_of`
    return _trial_entries(plan, trial) | others


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _trial_entries(plan: Plan, trial: Values) -> dict[str, str]:
    """The keys without which some trial of the sweep would have another id."""
    kept = {
        key: value
        for key, value in sorted(trial.items())
        if not plan.sweep.space.always_sets(key) and (key, value) not in DEFAULTS.items()
    }
    # A stored run may name an encoder, a task or a plug-in that this plan lacks.
    with suppress(KeyError, ValidationError):
        for key in [key for key in kept if key not in ("encoder", "train_tasks")]:
            fewer = {other: value for other, value in kept.items() if other != key}
            if all(map(list.__eq__, _ids(plan, kept), _ids(plan, fewer))):
                kept = fewer
    return {_TRIAL + key: label(value) for key, value in kept.items()}


def _ids(plan: Plan, trial: Values) -> Iterator[list[str]]:
    other = replace(plan, sweep=replace(plan.sweep, trial=trial))
    for point in plan.survey.points:
        try:
            yield [each.trial_id for each in other.configurations_at(point)]
        except ImpossibleSettings:
            yield []
