"""A sweep, validated as far as is possible without its data and encoder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtmodel.common.errors import InputError, excerpt, suggest
from mtmodel.config.execution import Execution
from mtmodel.config.plugins import Plugin, load_plugins
from orchestrator.spec import shipped
from orchestrator.spec.ablation import Ablation, parse_ablation
from orchestrator.spec.deepspeed_settings import deepspeed_settings
from orchestrator.spec.document import Document
from orchestrator.spec.layers import Layers, flat
from orchestrator.spec.options import DEFAULT_TRIALS, Search, Workers
from orchestrator.spec.past_run import PastRun, RunReader
from orchestrator.spec.space import Range, Space, Values
from orchestrator.spec.space_parser import parse_space
from orchestrator.spec.task_dict import TaskDict
from orchestrator.spec.task_set import TaskSet, read_task_set
from orchestrator.spec.trackers import TRACKERS, setup_problem
from orchestrator.spec.trial_keys import DEFAULTS, KeyChecker

MAX_GRID = 100_000
STARTS_FROM_A_RUN = 3
# Offsets from the first seed, large enough that raising search.seeds never reaches them.
_TUNING_SEEDS, _CONFIRM_SEEDS, _SEEDS_AFTER_A_RUN = 1_000_000, 2_000_000, 3_000_000


@dataclass(frozen=True)
class Sweep:
    name: str
    task_set: TaskSet
    trial: Values
    space: Space
    ablation: Ablation | None
    search: Search
    workers: Workers
    execution: Execution
    track: list[str]
    score: str | dict[str, float]
    start_run: PastRun | None  # that of `search.start_from`
    listed_starts: list[Values]  # or the configurations that it lists
    avoided_run: PastRun | None  # a run whose seeds an ablation stays clear of
    plugins: list[Plugin]

    @property
    def starts(self) -> list[Values]:
        """The settings that a search tries first."""
        ranked = self.start_run.ranked if self.start_run and not self.ablation else []
        return ranked[:STARTS_FROM_A_RUN]

    @property
    def budget(self) -> int:
        """The most configurations to try."""
        default = MAX_GRID if self.search.method == "grid" else DEFAULT_TRIALS
        return int(min(self.search.trials or default, self.space.size()))

    @property
    def seeds(self) -> range:
        """Of each configuration's trials, one for each fold of a round. An arm may earn more."""
        first = (DEFAULTS | self.trial)["seed"]
        return range(first, first + self.search.looks[0])

    @property
    def tuning_seeds(self) -> range:
        first = self.seeds[0] + _TUNING_SEEDS
        return range(first, first + self.search.folds)

    @property
    def confirm_seeds(self) -> range:
        first, search = self.seeds[0] + _CONFIRM_SEEDS, self.search
        return range(first, first + search.confirm_seeds * search.folds * bool(search.confirm))

    def tasks_of(self, settings: Values) -> list[str]:
        """Those that a trial with these settings trains."""
        return list(settings.get("train_tasks") or self.task_set.specs)

    def values_of(self, key: str) -> list[Any]:
        """Every value that this key has in some trial. Not for keys with a range."""
        fixed = [] if self.space.always_sets(key) else [self.trial.get(key, DEFAULTS[key])]
        arms = self.ablation.arms if self.ablation else []
        return fixed + self.space.choices(key) + [arm[key] for arm in arms if key in arm]


def load_sweep(
    name: str | dict[str, Any],
    overrides: Sequence[str] = (),
    tasks: str | TaskDict | None = None,
    data_dir: Path | None = None,
    plugin_files: Sequence[str] = (),
    read_run: RunReader = lambda folder: None,
) -> Sweep:
    """`read_run` opens the runs that `extends` and `search.start_from` name."""
    plugins = load_plugins(plugin_files)
    source = (
        shipped.find(name, Path(), shipped.SPACES, "search space")
        if isinstance(name, str)
        else name
    )
    layers = Layers(source, overrides, read_run)
    document, data = layers.document, layers.document.data
    task_set = _task_set(layers, tasks, data_dir)
    checker = KeyChecker(document, list(task_set.specs))
    trial = {
        key: checker.value(f"trial.{key}", key, value)
        for key, value in data["trial"].items()
        if checker.is_key(f"trial.{key}", key)
    }
    space = parse_space(data["space"], checker)
    ablation = None
    if data["ablation"] or data["search"].get("method") == "ablation":
        data["search"] = {"method": "ablation", "seeds": "auto"} | data["search"]
        ablation = parse_ablation(data["ablation"], checker, layers.pins)
    search = document.validate(Search, "search", data["search"])
    workers = document.validate(Workers, "workers", data["workers"])
    score = _score(document, data.get("score", "mean"), checker.tasks)
    document.raise_problems()
    assert search and workers
    if search.method == "grid":
        _check_grid(document, space)
    start = search.start_from or []
    start_run = _start_run(layers, start) if isinstance(start, str) else None
    listed_starts = [] if isinstance(start, str) else _listed_starts(start, space, checker)
    seed, avoided_run = _seed_source(layers, start_run) if ablation else ({}, None)
    trial = _without_pretrained(trial, space, ablation, checker.tasks)
    if ablation:
        _check_ablation(document, search, space)
        trial = _paced(trial, ablation, checker.tasks) | seed
    else:
        _check_search(document, search)
    deepspeed = deepspeed_settings(document, workers, layers.bases.get("workers.deepspeed", Path()))
    # A launch that is shorter than the interval would never save a checkpoint.
    interval = min(workers.checkpoint_every, (search.time or math.inf) / 10)
    execution = Execution(
        workers.strategy,
        workers.micro_batch_size,
        workers.activation_checkpointing,
        deepspeed,
        interval,
    )
    track = _track(document, data.get("track") or [])
    document.raise_problems()
    return Sweep(
        source.stem if isinstance(source, Path) else "sweep",
        task_set,
        trial,
        space,
        ablation,
        search,
        workers,
        execution,
        track,
        score,
        start_run,
        listed_starts,
        avoided_run,
        plugins,
    )


def _task_set(layers: Layers, option: str | TaskDict | None, data_dir: Path | None) -> TaskSet:
    if isinstance(option, TaskDict):
        return read_task_set(option, data_dir)
    if option is not None:
        name, base, where = option, Path(), "--tasks"
    else:
        name, base = layers.document.data.get("tasks"), layers.bases.get("tasks", Path())
        where = f"{layers.document.where('tasks')}: tasks"
        data_dir = data_dir or layers.data_dir
    if not isinstance(name, str):
        raise InputError(f"{where}: name a task set, such as sample, or the file of one.")
    try:
        file = shipped.find(name, base, shipped.TASK_SETS, "task set")
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
    return read_task_set(file, data_dir)


def _score(document: Document, raw: Any, tasks: Sequence[str]) -> str | dict[str, float]:
    if not isinstance(raw, dict) or not raw:
        if raw not in ("mean", "course"):
            hint = suggest(raw, ["mean", "course", "weights such as {sst: 2, sts: 1}"])
            document.complain("score", f"{excerpt(raw)} is not known. {hint}")
        return raw
    for task, weight in raw.items():
        document.is_known(f"score.{task}", task, tasks, "task")
        if type(weight) not in (int, float) or not 0 < weight < math.inf:
            document.complain(
                f"score.{task}", "a weight must be above 0. To drop a task, leave it out."
            )
    return raw


def _track(document: Document, raw: Any) -> list[str]:
    names = list(dict.fromkeys(map(str, raw if isinstance(raw, list) else [raw])))
    for name in names:
        if document.is_known("track", name, TRACKERS, f"tracker '{name}'") and (
            problem := setup_problem(name)
        ):
            document.complain("track", problem)
    return names


def _check_ablation(document: Document, search: Search, space: Space) -> None:
    if search.method != "ablation":
        document.complain("search.method", "must be ablation, as the file has an ablation section.")
    if space:
        document.complain(
            "space", "an ablation has steps instead. Remove it, or write `space: {}`."
        )
    if search.pruner == "asha":
        document.complain("search.pruner", "an ablation prunes no arm. Set it to none.")
    if search.patience_epochs:
        document.complain(
            "search.patience", "an ablation's arms must train on equal examples. Set it to auto."
        )
    for key in ("trials", "confirm"):
        if getattr(search, key):
            document.complain(f"search.{key}", "is for searches, not ablations. Remove it.")


def _check_search(document: Document, search: Search) -> None:
    if search.seeds == "auto":
        document.complain("search.seeds", "`auto` is for ablations. Give a search a number.")
    if search.max_seeds:
        document.complain("search.max_seeds", "is for ablations, not searches. Remove it.")
    if search.patience_epochs and search.folds > 1:
        document.complain(
            "search.patience",
            "with search.folds, the other folds choose a trial's epoch, and stopping by its own "
            "rows would flatter its score. Set it to auto, or remove search.folds.",
        )


def _seed_source(layers: Layers, start_run: PastRun | None) -> tuple[Values, PastRun | None]:
    """An ablation's first seed if none is given, and the run whose seeds that avoids.

    What won a run was lucky on that run's seeds, and would be again. A run that chose nothing
    lends its seeds, so that its trials can be taken over.
    """
    has_own = "seed" in layers.document.data["trial"]
    run = layers.run_of_seed or (None if has_own else start_run)
    if run is None:
        return {}, None
    if layers.run_of_seed or run.has_searched:
        return {"seed": run.first_seed + _SEEDS_AFTER_A_RUN}, run
    return {"seed": run.first_seed}, None


def _without_pretrained(
    trial: Values, space: Space, ablation: Ablation | None, tasks: Sequence[str]
) -> Values:
    """Sets `train_tasks`, so that a task for the first phase joins no later one unasked."""
    sides = [trial, *(ablation.arms if ablation else ())]
    named = [*(side.get("pretrain_tasks") for side in sides), *space.choices("pretrain_tasks")]
    others = [task for task in tasks if not any(task in own for own in named if own)]
    return {"train_tasks": others} | trial if 0 < len(others) < len(tasks) else trial


def _paced(trial: Values, ablation: Ablation, tasks: Sequence[str]) -> Values:
    """Sets `paced_by`, so that arms with different tasks see the same rows of shared tasks."""
    sides = [trial, *(arm for arm in ablation.arms if "train_tasks" in arm)]
    trained = [side.get("train_tasks") or tasks for side in sides]
    every = [task for task in tasks if any(task in own for own in trained)]
    return trial if len(sides) == 1 else {"paced_by": every} | trial


def _check_grid(document: Document, space: Space) -> None:
    real = [each for each in space.everywhere() if isinstance(each, Range) and not each.is_integer]
    for each in real:
        document.complain(
            "search.method",
            f"a grid cannot cover the range of {each.key}. List its values, or use tpe.",
        )
    if not real and space.size() > MAX_GRID:
        document.complain(
            "search.method",
            f"this grid has {space.size():,} points, and the limit is {MAX_GRID:,}. Use tpe.",
        )


def _listed_starts(listed: list[Values], space: Space, checker: KeyChecker) -> list[Values]:
    starts: list[Values] = [{} for _ in listed]
    for number, start in enumerate(starts):
        for key, given in flat(listed[number]):
            place = f"search.start_from.{number}.{key}"
            if dimensions := [each for each in space.everywhere() if each.key == key]:
                start[key] = checker.value(place, key, given)
            if not any(start[key] in each for each in dimensions):
                checker.document.complain(
                    place, f"{excerpt(given)} is not in the space. Add it there, or remove it here."
                )
    return starts


def _start_run(layers: Layers, name: str) -> PastRun | None:
    run = layers.find_run(name, layers.bases["search.start_from"])
    if run is None:
        layers.document.complain("search.start_from", f"'{name}' is not a run folder.")
    elif not run.ranked:
        layers.document.complain("search.start_from", f"'{name}' has no complete trial yet.")
    return run
