"""One launch of a sweep, from the command's options to the collected results."""

import argparse
import importlib.metadata
import math
import shlex
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mtmodel.errors import InputError, describe
from mtmodel.metrics import metric_of
from orchestrator.collector import collect
from orchestrator.engine.cluster import Cluster, connect
from orchestrator.plan import Plan, make_plan
from orchestrator.resources import Allocation, Node, allocate, this_machine, worker_memory
from orchestrator.run.folder import RunFolder, choose_folder
from orchestrator.run.lease import Lease, LeaseLost
from orchestrator.run.ledger import Ledger
from orchestrator.run.ranking import winner_of
from orchestrator.run.records import Launched
from orchestrator.search.coordinator import Coordinator
from orchestrator.spec.sweep import load_sweep
from orchestrator.terminal.chatter import Chatter
from orchestrator.terminal.console import counted, duration, place
from orchestrator.terminal.plan_view import show_plan
from orchestrator.terminal.progress import ProgressView
from orchestrator.terminal.ranking_view import show_ranking

_SECONDS_TO_WIND_UP = 8.0  # to stop Ray and write the results
_RANKING_ROWS = 12
_LIBRARIES = ("mtsweep", "torch", "transformers", "ray", "optuna")


def sweep(options: argparse.Namespace, started: float) -> int:
    """The exit status. `started` is when the command began, on the monotonic clock."""
    with Chatter() as chatter:
        console = chatter.console
        spec = load_sweep(options.space, options.set, options.tasks, options.data_dir)
        if options.address is None:
            allocate(spec.workers, [this_machine()], trials=1)  # refuses before any download
        with _waiting(chatter, "Reading the data and the encoder, which is downloaded once"):
            plan = make_plan(spec)
            folder = choose_folder(
                options.out, f"{spec.name}-{spec.task_set.name}", plan.definition()
            )
            _ = plan.materials
        allocation = None if options.address else _allocate(plan, [this_machine()])
        show_plan(console, plan, folder, allocation, whole=options.dry_run)
        if options.dry_run:
            return 0
        with ExitStack() as stack:
            try:
                lease = stack.enter_context(Lease(folder.leases))
                folder.claim(plan.definition())
            except OSError as error:
                raise InputError(
                    f"{folder.root} cannot be written: {error.strerror}. Give another --out."
                ) from error
            chatter.move_to(Path(str(folder.log)))
            return _Launch(options, plan, folder, lease, chatter, started).run()


class _Launch:
    def __init__(
        self,
        options: argparse.Namespace,
        plan: Plan,
        folder: RunFolder,
        lease: Lease,
        chatter: Chatter,
        started: float,
    ) -> None:
        self._options, self._plan, self._folder, self._chatter = options, plan, folder, chatter
        self._ledger = Ledger(folder.ledger, before_write=lease.check)
        self._started = started
        limit = plan.sweep.search.time or math.inf
        self._deadline = started + limit - min(_SECONDS_TO_WIND_UP, limit / 2)
        self._is_interrupted = False
        self._ending = ""

    def run(self) -> int:
        has_broken = False
        try:
            self._train()
        except InputError:
            raise
        except LeaseLost as error:
            self._chatter.console.print(f"Stopped: {error}.")
            return 1
        except Exception as error:
            traceback.print_exc()
            has_broken = not self._is_interrupted
            self._ending = f"The run broke: {describe(error)}"
        history = self._ledger.history
        collect(self._folder, history, self._plan)
        self._show_outcome()
        if self._is_interrupted:
            return 130
        return 1 if has_broken or winner_of(history) is None else 0

    def _train(self) -> None:
        launches = self._ledger.history.launches
        with ExitStack() as stack:
            self._catch_signals()
            # `auto` keeps its first meaning, so that other hardware continues the same trials.
            coordinator = self._begin(launches[-1].auto_precision) if launches else None
            if coordinator is None or coordinator.has_work():
                with _waiting(self._chatter, "Starting Ray"):
                    cluster = stack.enter_context(connect(self._options.address))
                self._catch_signals()  # Ray has put its own handler in place
                allocation = _allocate(self._plan, cluster.nodes())
                coordinator = coordinator or self._begin(cluster.best_precision(allocation.gpus))
                self._run_trials(coordinator, cluster, allocation)
            self._ending = self._why_it_ended(coordinator)

    def _begin(self, auto_precision: str) -> Coordinator:
        self._ledger.append(launch_record(self._plan, self._options.command_line, auto_precision))
        return Coordinator(self._plan, self._folder, self._ledger, auto_precision)

    def _run_trials(
        self, coordinator: Coordinator, cluster: Cluster, allocation: Allocation
    ) -> None:
        from orchestrator.engine.tuning import run_trials  # only now may Ray be imported

        if not cluster.is_embedded:
            self._chatter.console.print(f"Trials run {allocation}.")
        with ProgressView(self._chatter.console, coordinator, self._deadline) as view:

            def goes_on() -> bool:
                view.update()
                return not self._is_interrupted and time.monotonic() < self._deadline

            if goes_on():
                run_trials(coordinator, allocation, goes_on)

    def _catch_signals(self) -> None:
        """The first one stops between two records; a second Ctrl-C stops at once."""

        def interrupt(*_: object) -> None:
            self._is_interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)

    def _why_it_ended(self, coordinator: Coordinator) -> str:
        search, tried = self._plan.sweep.search, len(coordinator.history.configs)
        if self._is_interrupted:
            return "Interrupted. The same command continues the run."
        if coordinator.has_work():
            return "The time limit ended the run. The same command continues it."
        if self._plan.sweep.space and (coordinator.is_used_up or tried < (search.trials or 0)):
            return f"The space is used up: it has {counted(tried, 'different configuration')}."
        return ""

    def _show_outcome(self) -> None:
        console, history = self._chatter.console, self._ledger.history
        console.print()
        show_ranking(console, history, _RANKING_ROWS)
        has_winner = winner_of(history) is not None
        for line in (self._ending, "" if has_winner else "No trial completed."):
            if line:
                console.print(line, style="bold")
        files = ["results.parquet", "leaderboard.csv", "best", "sweep.log"]
        names = [name for name in files if (self._folder.root / name).exists()]
        took = duration(time.monotonic() - self._started)
        console.print(
            f"Took {took}. In {place(self._folder.root)}: {', '.join(names)}", soft_wrap=True
        )
        if self._plan.sweep.task_set.is_sample:
            command = shlex.join(["mtsweep", "sweep", self._options.space])
            console.print(f"For real data:\n  {command} --tasks hub", soft_wrap=True)
            console.print(f"  {command} --tasks cs224n --data-dir DIR", soft_wrap=True)


def launch_record(plan: Plan, command: list[str], auto_precision: str) -> Launched:
    task_set = plan.sweep.task_set
    return Launched(
        command=command,
        versions={name: importlib.metadata.version(name) for name in _LIBRARIES},
        tasks=task_set.reference,
        data_dir=str(task_set.data_dir) if task_set.data_dir else None,
        score=plan.sweep.score,
        formula=str(plan.formula),
        metrics={name: metric_of(task.labels) for name, task in plan.tasks.items()},
        seeds=list(plan.sweep.seeds),
        auto_precision=auto_precision,
    )


def _allocate(plan: Plan, nodes: list[Node]) -> Allocation:
    weight_bytes = max(
        sum(array.nbytes for array in encoder.weights.values())
        for encoder in plan.encoders.values()
    )
    trials = plan.configurations * plan.sweep.search.seeds
    return allocate(plan.sweep.workers, nodes, trials, worker_memory(weight_bytes))


@contextmanager
def _waiting(chatter: Chatter, text: str) -> Iterator[None]:
    """A line that shows on a terminal while the block runs."""
    console = chatter.console
    if console.is_interactive:
        console.print(f"{text}...", style="dim", end="\r", no_wrap=True, overflow="crop")
    try:
        yield
    finally:
        if console.is_interactive:
            console.file.write("\x1b[2K")
            console.file.flush()
