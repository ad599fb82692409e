"""The plan, as printed before every sweep and by --dry-run."""

import itertools
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table

from mtmodel.nn.encoders.tokenizer import lowers_a_cased_vocabulary
from mtmodel.nn.pairs import pair_type
from mtmodel.tasks.thresholds import has_rows_to_fit
from mtmodel.training.loop import batch_sampler_of
from orchestrator.engine.cluster import Cluster
from orchestrator.plan.label_settings import passed_over
from orchestrator.plan.plan import Plan
from orchestrator.plan.resources import Allocation, Node
from orchestrator.run.folder import RunFolder
from orchestrator.spec.durations import duration
from orchestrator.spec.trial_keys import DEFAULTS
from orchestrator.views.formats import counted, place, setting, settings, short_key, size
from orchestrator.views.terminal.reading_view import Encoded, findings

_MOST_LISTED = 5


@dataclass(frozen=True)
class Costs:
    disk: float  # in bytes
    free: float
    seconds: tuple[float, float] | None  # with the fewest trials, and the most


def show_plan(
    console: Console,
    plan: Plan,
    folder: RunFolder,
    allocation: Allocation | None,
    costs: Costs,
    verbose: bool,
) -> None:
    sweep = plan.sweep
    given = {key: value for key, value in sweep.trial.items() if not sweep.space.always_sets(key)}
    unset = {
        key: value
        for key, value in DEFAULTS.items()
        if key not in sweep.trial and not sweep.space.always_sets(key)
    }
    sections = {
        "tasks": [sweep.task_set.reference, *_tasks(plan, verbose)],
        "fixed": [settings(given)] if given else [],
        "defaults": [settings(unset)] if verbose else [],
        "space": [f"{short_key(key)}: {text}" for key, text in sweep.space.describe().items()],
        "steps": list(_steps(plan)),
        "first": list(_first_phases(plan)),
        "heads": list(_heads(plan)),
        "search": [_search(plan)],
        "score": [str(plan.formula)],
        "trials": [_trials(plan, allocation), *_unused_gpus(allocation)] if allocation else [],
        "cost": list(_costs(plan, costs)),
        "folder": [place(folder.root) + (" (continuing it)" if folder.is_run() else "")],
        "watch": [_dashboards(folder)],
        "note": list(_notes(plan)),
    }
    lines = [
        ("" if index else title, text)
        for title, texts in sections.items()
        for index, text in enumerate(texts)
    ]
    if console.is_terminal:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold", min_width=8)
        table.add_column(overflow="fold")
        for line in lines:
            table.add_row(*line)
        console.print(table)
    else:
        console.print("\n".join(f"{title:10}{text}" for title, text in lines))
    console.print()


def show_cluster(
    console: Console,
    cluster: Cluster,
    now: list[Node],
    most: list[Node] | None,
    plan: Plan,
    allocation: Allocation,
) -> None:
    dashboard = cluster.dashboard or "off" + (" (see --ray-dashboard)" * cluster.is_private)
    console.print(f"Ray's dashboard: {dashboard}", soft_wrap=True)
    if not cluster.is_private:
        growth = f", and can grow to {_size(most)}" if most else ", and may grow"
        console.print(f"The cluster has {_size(now)}{growth * (most != now)}.")
        console.print(f"Trials run {_trials(plan, allocation)}.")
        for line in _unused_gpus(allocation):
            console.print(line, soft_wrap=True)


def _size(nodes: list[Node]) -> str:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    return f"{counted(cpus, 'CPU')} and {counted(gpus, 'GPU')} on {counted(len(nodes), 'node')}"


def _trials(plan: Plan, allocation: Allocation) -> str:
    strategy, asked = plan.sweep.execution.strategy, plan.sweep.workers.per_trial
    return (
        str(allocation)
        + ("" if (strategy, allocation.per_trial) == ("ddp", 1) else f", {strategy}")
        + f" (not {asked} workers, as there are fewer GPUs)" * (allocation.per_trial < asked)
    )


def _unused_gpus(allocation: Allocation) -> Iterator[str]:
    if allocation.gpu_problem:
        outcome = "Not every GPU is used" if allocation.gpus else "Training is on the CPU"
        yield f"{outcome}: {allocation.gpu_problem}."


def _first_phases(plan: Plan) -> Iterator[str]:
    phases = {each.pretraining_id: each.config.pretraining for each in plan.survey.distinct}
    lines = []
    for phase in itertools.islice(filter(None, phases.values()), _MOST_LISTED):
        examples = batch_sampler_of(phase).examples(range(1, phase.epochs + 1))
        parts = (f"{counted(count, 'example')} of {task}" for task, count in examples.items())
        lines.append(", ".join(parts) + " (cut by steps_per_epoch)" * bool(phase.steps_per_epoch))
    yield from dict.fromkeys(lines)


def _heads(plan: Plan) -> Iterator[str]:
    """What becomes of the heads of each encoder that is an exported model."""
    for encoder, heads in plan.heads.items():
        configs = [each.config for each in plan.survey.distinct if each.encoder == encoder]
        yield f"from {encoder}"
        for name, task in plan.tasks.items():
            stages = (stage for each in configs for stage in each.stages if name in stage.tasks)
            found = {heads.why_not_kept(name, each) for each in stages}
            reasons = "; ".join(sorted(filter(None, found))[:_MOST_LISTED])
            if None in found:
                old, new = heads.config.tasks[name].labels, task.labels
                is_moved = (old.low, old.high) != (new.low, new.high)
                moved = f" (its labels ran from {old.low:g} to {old.high:g})" * is_moved
                yield f"{name}: kept{moved}" + f", but new where {reasons}" * bool(reasons)
            elif found:
                yield f"{name}: new, as {reasons}"
        for name in heads.config.tasks:
            if not any(name in stage.tasks for each in configs for stage in each.stages):
                yield f"{name}: left out, as no trial trains it"


def _dashboards(folder: RunFolder) -> str:
    command = f"mtsweep dashboard {shlex.quote(place(folder.root))}"
    return f"{command}  (prints the addresses of optuna-dashboard and TensorBoard)"


def _tasks(plan: Plan, verbose: bool) -> Iterator[str]:
    for name, task in plan.tasks.items():
        sizes = f"{len(task.train):,} train and {len(task.dev):,} dev rows"
        if task.is_pooled:
            sizes = f"{len(task.dev):,} train and dev rows in {plan.sweep.search.folds} folds"
        elif task.folds is not None:
            sizes += " (plenty, so every fold trains on all the train rows)"
        yield f"{name}: {sizes}, {task.spec.metric_name}"
        for split in task.splits.values() if verbose else ():
            yield f"  {split.source.name}: {split.source.dialect}"


def _steps(plan: Plan) -> Iterator[str]:
    if ablation := plan.sweep.ablation:
        yield from (f"{step}: {', '.join(arms)}" for step, arms in ablation.steps.items())
        if ablation.carry == "better":
            yield "An arm that beats its base becomes the next step's base."
        elif ablation.carry:
            yield f"Carried into the next step's base: {settings(ablation.carry)}"
        yield f"An arm within {ablation.margin:g} of its base counts as the same."
        for each in ablation.tuned:
            values = ", ".join(map(setting, each.values))
            yield f"Each arm tunes {short_key(each.key)}: {'times ' * each.is_relative}{values}"


def _costs(plan: Plan, costs: Costs) -> Iterator[str]:
    is_short = costs.free < costs.disk
    yield f"up to {size(costs.disk)} of disk" + f", but only {size(costs.free)} is free" * is_short
    if costs.seconds is not None:
        prunes = plan.sweep.search.prunes and plan.configurations > 1
        ends = " or ".join(["is pruned"] * prunes + ["stops early"] * plan.may_stop_early)
        pruning = f" if none {ends}" * bool(ends)
        least, most = map(duration, costs.seconds)
        yield f"roughly {least} for {counted(plan.trials, 'trial')}{pruning}"
        if plan.most_trials > plan.trials:
            yield f"up to {most} for {plan.most_trials:,}, if no arm is settled early"


def _search(plan: Plan) -> str:
    search = plan.sweep.search
    least, most = (search.looks[at] // search.folds for at in (0, -1))
    seeds = f"{least} to " * (least < most) + counted(most, "seed")
    seeds += f" of {search.folds} folds" * (search.folds > 1)
    parts = [counted(plan.configurations, "configuration"), seeds]
    if plan.sweep.space:
        asha = f"ASHA keeps 1 in {search.reduction} from fine-tuning epoch {search.grace}"
        parts = [search.method, *parts, asha if search.prunes else "no pruning"]
    if plan.may_stop_early:
        idle = counted(search.patience_epochs, "epoch")
        parts.append(f"a trial stops after {idle} without a better score")
    if plan.confirmed:
        parts.append(
            f"then {counted(search.confirm_seeds, 'fresh seed')} for the best {plan.confirmed}"
        )
    return ", ".join(parts + ([f"at most {duration(search.time)}"] if search.time else []))


def _notes(plan: Plan) -> Iterator[str]:
    sweep, survey = plan.sweep, plan.survey
    if sweep.task_set.is_sample:
        yield "The sample is small, model-written and model-labelled."
    for name, encoder in plan.encoders.items():
        if lowers_a_cased_vocabulary(encoder.tokenizer):
            yield (
                f"{name} has a cased vocabulary, but its tokenizer's files ask for lower-casing. "
                'Unless it was trained so, put "do_lower_case": false in its tokenizer_config.json.'
            )
    yield from _new_lm_heads(plan)
    for name, task in plan.tasks.items():
        for part, split in task.splits.items():
            notes = findings(plan.tasks, name, part, _encoded(plan, name, part))
            yield from (f"{name}, {split.source.name}: {note}." for note in notes)
        configs = (each.config.tasks.get(name) for each in plan.survey.distinct)
        scored = task.dev.targets if task.folds is None else task.dev.targets[task.folds == 0]
        if any(e and e.labels.threshold == "auto" for e in configs) and not has_rows_to_fit(scored):
            yield (
                f"{name}: a trial is scored on too few rows of the rarer class to fit a threshold, "
                "so its dev score is that of 0.5. Search `threshold`, or use `class_weights`."
            )
        if name not in plan.formula.terms:
            yield f"{name} is not in the score."
    yield from passed_over(sweep, plan.tasks)
    trained, searched = sweep.tasks_of(sweep.trial), (e.key for e in sweep.space.everywhere())
    for key in dict.fromkeys([*sweep.trial, *searched]):
        if all(f"per_task.{name}.{key}" in sweep.trial for name in trained):
            yield f"{key} does not reach {', '.join(trained)}: set per_task.NAME.{key} instead."
    yield from (
        f"Skipped, as these settings do not combine: {reason}"
        for reason in survey.impossible[:_MOST_LISTED]
    )
    if survey.is_exhaustive and plan.configurations < (sweep.search.trials or 0):
        yield f"The space has only {counted(plan.configurations, 'different configuration')}."
    if sweep.search.method == "grid" and sweep.budget < sweep.space.size():
        yield f"search.trials stops the grid before the end of its {sweep.space.size():,} points."
    if sweep.ablation and sweep.search.looks == [1]:
        yield "With one seed, there is no interval and no verdict."
    elif sweep.ablation and sweep.search.looks[-1] < 5:
        yield "Fewer than 5 seeds seldom settle anything. `seeds: auto` gives each arm enough."
    if sweep.search.max_seeds and sweep.search.seeds != "auto":
        yield "search.max_seeds has no effect, as search.seeds is a number."
    if sweep.search.folds > 1 and not any(task.is_pooled for task in plan.tasks.values()):
        yield "Every task has plenty of dev rows, so search.folds adds trials and no rows."
    if sweep.avoided_run:
        yield (
            f"The seeds start at {sweep.seeds[0]}, as the winner of "
            f"{place(sweep.avoided_run.folder)} was picked on that run's own."
        )
    if sweep.start_run:
        yield f"Trials that {sweep.search.start_from} has finished are taken over, not trained."
    if sweep.starts:
        yield (
            f"The best {len(sweep.starts)} configurations of {sweep.search.start_from} are tried "
            "first. Values of theirs outside this space are replaced by random ones."
        )


def _new_lm_heads(plan: Plan) -> Iterator[str]:
    lacking = {
        (each.encoder, name): None
        for each in plan.survey.distinct
        for stage in each.config.stages
        for name, task in stage.tasks.items()
        if task.labels.is_vocabulary and not plan.encoders[each.encoder].lm_head
    }
    for encoder, name in lacking:
        if encoder not in plan.heads:  # `_heads` says what becomes of an exported model's
            yield f"{encoder} has no LM head that is tied to its words, so {name} gets a new one."


def _encoded(plan: Plan, name: str, part: str) -> list[Encoded]:
    layouts: dict[str, set[tuple[bool, int]]] = {}
    for each in plan.survey.distinct:
        for stage in (stage for stage in each.config.stages if name in stage.tasks):
            together = pair_type(stage.tasks[name].pair).together
            layouts.setdefault(each.encoder, set()).add((together, each.config.max_length))
    found = []
    for encoder, own in layouts.items():
        tokenizer, tokens = (
            plan.encoders[encoder].tokenizer,
            plan.trial_inputs[encoder].tokens[name],
        )
        rows = plan.tasks[name].splits[part]
        split = {"train": tokens.train, "dev": tokens.dev}.get(part) or rows.kind.tokenise(
            rows.texts, tokenizer, rows.targets
        )
        shortest = sorted(own, key=lambda layout: layout[1])[:8]
        found.append(Encoded(encoder, tokenizer, split, shortest))
    return found
