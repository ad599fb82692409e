"""One launch of a sweep, from the command's options to the collected results."""

import argparse
import dataclasses
import importlib.metadata
import math
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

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
from orchestrator.terminal.console import counted, duration
from orchestrator.terminal.outcome_view import show_outcome, show_real_data_commands
from orchestrator.terminal.plan_view import describe_trials, show_plan
from orchestrator.terminal.progress import ProgressView
from orchestrator.tracking.relay import Relay

_SECONDS_TO_WIND_UP = 8.0  # to stop Ray and write the results
_SECONDS_FOR_A_TRACKER = 300.0
_SECONDS_BETWEEN_REMINDERS = 20.0
_LIBRARIES = ("mtsweep", "torch", "transformers", "ray", "optuna")


def sweep(options: argparse.Namespace, started: float) -> int:
    """The exit status. `started` is when the command began, on the monotonic clock."""
    with Chatter() as chatter, ExitStack() as stack:
        spec = load_sweep(options.space, options.set, options.tasks, options.data_dir)
        if options.address is None:
            allocate(spec.workers, [this_machine()], trials=1)  # refuses before any download
        with chatter.waiting("Reading the data and the encoder, which is downloaded once"):
            plan = make_plan(spec)
            name, definition = f"{spec.name}-{spec.task_set.name}", plan.definition()
            with _as_bad_folder(options.out):
                folder = choose_folder(options.out, name, definition)
            _ = plan.materials
        allocation = None if options.address else _allocate(plan, [this_machine()])
        show_plan(chatter.console, plan, folder, allocation, whole=options.dry_run)
        if options.dry_run:
            return 0
        with _as_bad_folder(folder.root):
            lease = stack.enter_context(Lease(folder.leases))
            folder.claim(definition)
            chatter.move_to(stack.enter_context(folder.log.appending()))
        return _Launch(options, plan, folder, lease, chatter, started).run()


@contextmanager
def _as_bad_folder(folder: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"the run folder {folder or 'under runs/'} cannot be used: {error.strerror or error}"
            "\nCheck its access, or give another --out."
        ) from error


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
        self._relays = [Relay(name, folder) for name in plan.sweep.track]
        self._started = self._reminded = started
        limit = plan.sweep.search.time or math.inf
        self._deadline = started + limit - min(_SECONDS_TO_WIND_UP, limit / 2)
        self._is_interrupted = False

    def run(self) -> int:
        console, history, has_broken = self._chatter.console, self._ledger.history, False
        try:
            ending = self._why_it_ended(self._train())
        except InputError:
            raise
        except LeaseLost as error:
            console.print(f"Stopped: {error}.")
            return 1
        except Exception as error:
            traceback.print_exc()  # into the log
            has_broken, ending = True, f"The run broke: {describe(error)}"
        collect(self._folder, history, self._plan)
        with self._chatter.waiting("Sending the last trials to the trackers"):
            patience = min(_SECONDS_FOR_A_TRACKER, self._deadline - time.monotonic())
            unsent = [
                relay.finish(max(patience, 3) if self._goes_on() else 3) for relay in self._relays
            ]
        remarks = [remark for remark in (ending, *unsent) if remark]
        show_outcome(console, self._folder, history, remarks, time.monotonic() - self._started)
        if self._plan.sweep.task_set.is_sample:
            show_real_data_commands(console, self._options.space)
        if self._is_interrupted:
            return 130
        return 1 if has_broken or winner_of(history) is None else 0

    def _train(self) -> Coordinator | None:
        """None if it was stopped while it waited for the first machine."""
        self._catch_signals()
        launches = self._ledger.history.launches
        # `auto` keeps its first meaning, so that other hardware continues the same trials.
        coordinator = self._begin(launches[-1].auto_precision) if launches else None
        if coordinator and not coordinator.has_work():
            return coordinator
        with ExitStack() as stack:
            with self._chatter.waiting("Starting Ray"):
                options = self._options
                cluster = stack.enter_context(connect(options.address, options.ray_dashboard))
            self._catch_signals()  # Ray has put its own handler in place
            allocation = self._settle_in(cluster)
            if coordinator is None:
                self._reminded = time.monotonic()
                if (precision := cluster.best_precision(allocation, self._wait)) is None:
                    return None
                coordinator = self._begin(precision)
            self._run_trials(coordinator, allocation)
        return coordinator

    def _settle_in(self, cluster: Cluster) -> Allocation:
        console, now, most = self._chatter.console, cluster.nodes(), cluster.nodes_at_most()
        allocation = _allocate(self._plan, most)
        cluster.require_shared(self._folder.manifest)
        dashboard = cluster.dashboard or "off" + (" (see --ray-dashboard)" * cluster.is_embedded)
        console.print(f"Ray's dashboard: {dashboard}", soft_wrap=True)
        if not cluster.is_embedded:
            growth = f", and can grow to {_size(most)}" if most != now else ""
            console.print(f"The cluster has {_size(now)}{growth}.")
            console.print(f"Trials run {describe_trials(self._plan, allocation)}.")
        return allocation

    def _begin(self, auto_precision: str) -> Coordinator:
        self._ledger.append(launch_record(self._plan, self._options.command_line, auto_precision))
        return Coordinator(self._plan, self._folder, self._ledger, auto_precision)

    def _run_trials(self, coordinator: Coordinator, allocation: Allocation) -> None:
        from orchestrator.engine.tuning import run_trials  # only now may Ray be imported

        for relay in self._relays:
            relay.start()
        with ProgressView(self._chatter.console, coordinator, self._deadline) as view:

            def goes_on() -> bool:
                view.update()
                return self._goes_on()

            if self._goes_on():
                run_trials(coordinator, allocation, goes_on)

    def _goes_on(self) -> bool:
        return not self._is_interrupted and time.monotonic() < self._deadline

    def _wait(self) -> bool:
        if (now := time.monotonic()) - self._reminded > _SECONDS_BETWEEN_REMINDERS:
            self._reminded = now
            gone = duration(now - self._started)
            self._chatter.console.print(
                f"Waiting for a machine with room for a worker, {gone} gone"
            )
        return self._goes_on()

    def _catch_signals(self) -> None:
        """The first one stops between two records; a second Ctrl-C stops at once."""

        def interrupt(*_: object) -> None:
            self._is_interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)

    def _why_it_ended(self, coordinator: Coordinator | None) -> str | None:
        sweep, tried = self._plan.sweep, len(self._ledger.history.configs)
        if self._is_interrupted:
            return "Interrupted. The same command continues the run."
        if coordinator is None or coordinator.has_work():
            return "The time limit ended the run. The same command continues it."
        if sweep.space and (coordinator.is_used_up or tried < (sweep.search.trials or 0)):
            return f"The space is used up: it has {counted(tried, 'different configuration')}."
        return None


def launch_record(plan: Plan, command: list[str], auto_precision: str) -> Launched:
    task_set = plan.sweep.task_set
    return Launched(
        command=command,
        versions=_versions(),
        tasks=task_set.reference,
        data_dir=str(task_set.data_dir) if task_set.data_dir else None,
        score=plan.sweep.score,
        formula=str(plan.formula),
        metrics={name: metric_of(task.labels) for name, task in plan.tasks.items()},
        space=dataclasses.asdict(plan.sweep.space),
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


def _size(nodes: list[Node]) -> str:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    return f"{counted(cpus, 'CPU')} and {counted(gpus, 'GPU')} on {counted(len(nodes), 'node')}"


def _versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):  # a job's code is not installed
            versions[name] = importlib.metadata.version(name)
    return versions
