"""One launch of a sweep, from the command's options to the collected results."""

import argparse
import math
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mtmodel.common.errors import InputError, describe
from mtmodel.common.storage import is_disk_full
from orchestrator.engine.cluster import Cluster, connect
from orchestrator.plan.estimate import disk_need, seconds_needed
from orchestrator.plan.plan import Plan, make_plan
from orchestrator.plan.resources import (
    Allocation,
    Node,
    allocate,
    this_machine,
    with_room,
    worker_memory,
)
from orchestrator.run.collector import collect
from orchestrator.run.folder import RunFolder, choose_folder, read_past_run
from orchestrator.run.lease import Lease, LeaseLost
from orchestrator.run.ledger import Ledger
from orchestrator.run.ranking import winner_of
from orchestrator.run.setup import launch_record, prepare_folder
from orchestrator.schedule.coordinator import Coordinator
from orchestrator.spec.durations import duration
from orchestrator.spec.sweep import load_sweep
from orchestrator.views.report.page import write_report
from orchestrator.views.terminal.console import counted, size
from orchestrator.views.terminal.outcome_view import show_outcome, show_real_data_commands
from orchestrator.views.terminal.output import OutputRedirect
from orchestrator.views.terminal.plan_view import Costs, describe_trials, show_plan
from orchestrator.views.terminal.progress import ProgressView
from orchestrator.views.tracking.sync import TrackerSync

_SECONDS_TO_WIND_UP = 12.0  # to stop Ray and write the results
_SECONDS_FOR_A_TRACKER = 300.0
_SECONDS_BETWEEN_REMINDERS = 20.0


def run(options: argparse.Namespace) -> int:
    with OutputRedirect() as output, ExitStack() as stack:
        spec = load_sweep(
            options.space,
            options.set,
            options.tasks,
            options.data_dir,
            options.plugin,
            read_past_run,
        )
        if options.address is None:
            allocate(spec.workers, [this_machine()], trials=1)  # refuses before any download
        with output.waiting("Reading the data and the encoder, which is downloaded once"):
            plan = make_plan(spec)
            name, definition = f"{spec.name}-{spec.task_set.name}", plan.definition()
            with _as_bad_folder(options.out):
                folder = choose_folder(options.out, name, definition)
            _ = plan.trial_inputs
        allocation = None if options.address else _allocate(plan, [this_machine()])
        need = disk_need(plan, allocation.concurrent if allocation else 1)
        free, seconds = folder.root.free_bytes(), None
        if options.dry_run and allocation:
            with output.waiting("Timing a few steps"):
                seconds = seconds_needed(plan, allocation)
        costs = Costs(need.most, free, seconds)
        show_plan(output.console, plan, folder, allocation, costs, whole=options.dry_run)
        if options.dry_run:
            return 0
        if free < need.least and not folder.is_run():
            raise InputError(
                f"{folder.root} has {size(free)} free, and one trial needs {size(need.least)}. "
                "Free some space, or give another --out."
            )
        with _as_bad_folder(folder.root):
            with output.waiting("Looking for another sweep in this folder"):
                lease = stack.enter_context(Lease(folder.leases))
            folder.claim(definition)
            prepare_folder(folder, plan)
            output.move_to(stack.enter_context(folder.log.appending()))
        return _Launch(options, plan, folder, lease, output).run()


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
        output: OutputRedirect,
    ) -> None:
        self._options, self._plan, self._folder, self._chatter = options, plan, folder, output
        self._ledger = Ledger(folder.ledger, before_write=lease.check)
        self._relays = [TrackerSync(name, folder) for name in plan.sweep.track]
        self._started = self._reminded = options.started
        limit = plan.sweep.search.time or math.inf
        self._deadline = self._started + limit - min(_SECONDS_TO_WIND_UP, limit / 2)
        self._is_interrupted = False

    def run(self) -> int:
        console, history = self._chatter.console, self._ledger.history
        try:
            coordinator = self._train()
            ending = self._why_it_ended(coordinator)
            has_broken = bool(coordinator and coordinator.stop_reason)
            is_finished = coordinator is not None and not coordinator.has_work()
        except InputError:
            raise
        except LeaseLost as error:
            console.print(f"Stopped: {error}.")
            return 1
        except Exception as error:
            ending, has_broken, is_finished = self._why_it_broke(error), True, False
        try:
            with self._chatter.waiting("Writing the results"):
                of_the_model = collect(self._folder, self._ledger, self._plan, is_finished)
                if history.launches:
                    write_report(self._folder, history)
        except OSError as error:
            of_the_model, has_broken = self._why_it_broke(error), True
        with self._chatter.waiting("Sending the last trials to the trackers"):
            patience = min(_SECONDS_FOR_A_TRACKER, self._deadline - time.monotonic())
            unsent = [
                relay.finish(max(patience, 3) if self._goes_on() else 3) for relay in self._relays
            ]
        remarks = [remark for remark in dict.fromkeys((ending, of_the_model, *unsent)) if remark]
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
                options, terminal = self._options, self._chatter.console.file
                cluster = stack.enter_context(
                    connect(options.address, options.ray_dashboard, terminal)
                )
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
        allocation = _allocate(self._plan, most or with_room(now, self._plan.sweep.workers))
        cluster.require_shared(self._folder.manifest)
        dashboard = cluster.dashboard or "off" + (" (see --ray-dashboard)" * cluster.is_embedded)
        console.print(f"Ray's dashboard: {dashboard}", soft_wrap=True)
        if not cluster.is_embedded:
            growth = f", and can grow to {_size(most)}" if most else ", and may grow"
            growth *= most != now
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
                seconds_left = self._deadline - time.monotonic()
                coordinator.queue.reserve_time(seconds_left, allocation.concurrent)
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
        if coordinator and coordinator.stop_reason:
            return f"{coordinator.stop_reason}\nsweep.log has the traceback. The same command tries again."
        if coordinator is None or coordinator.has_work():
            has_test = any(task.test for task in self._plan.tasks.values())
            waiting = " Test files are scored once it has finished." * has_test
            return f"The time limit ended the run. The same command continues it.{waiting}"
        if coordinator.queue.is_cut_short:
            return "The search ended early, to confirm in time. The same command continues it."
        if sweep.space and (coordinator.queue.is_exhausted or tried < (sweep.search.trials or 0)):
            return f"The space is used up: it has {counted(tried, 'different configuration')}."
        return None

    def _why_it_broke(self, error: Exception) -> str:
        if is_disk_full(error):
            return (
                f"The disk of {self._folder.root} is full. All finished work is intact: free some "
                "space, and the same command continues the run."
            )
        traceback.print_exception(error)  # into the log
        return f"The run broke: {describe(error)}\nThe same command continues it."


def _allocate(plan: Plan, nodes: list[Node]) -> Allocation:
    weight_bytes = max(encoder.size for encoder in plan.encoders.values())
    return allocate(plan.sweep.workers, nodes, plan.trials, worker_memory(weight_bytes))


def _size(nodes: list[Node]) -> str:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    return f"{counted(cpus, 'CPU')} and {counted(gpus, 'GPU')} on {counted(len(nodes), 'node')}"
