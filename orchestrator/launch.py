"""One launch of a sweep: a request in, a run out. Signals and exit statuses are the cli's."""

import math
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from mtmodel.common.errors import InputError, describe
from mtmodel.common.storage import is_disk_full
from orchestrator.engine.cluster import connect
from orchestrator.plan.definition import Definition, definition_of, with_patience_of
from orchestrator.plan.estimate import disk_need, largest_sizes, reserved_seconds, seconds_needed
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
from orchestrator.run.history import History
from orchestrator.run.lease import Lease, LeaseLost
from orchestrator.run.ledger import Ledger
from orchestrator.run.models import configs_to_test, stand_in
from orchestrator.run.ranking import winner_of
from orchestrator.run.reproduce import save_for_reproducing
from orchestrator.run.setup import launch_record, prepare_folder
from orchestrator.schedule.coordinator import Coordinator, TrialsKeepFailing
from orchestrator.schedule.timing import Timing
from orchestrator.spec.durations import duration
from orchestrator.spec.sweep import load_sweep
from orchestrator.spec.task_dict import TaskDict
from orchestrator.views.formats import counted, size
from orchestrator.views.report.page import write_report
from orchestrator.views.terminal.display import Display
from orchestrator.views.terminal.outcome_view import unfinished_note
from orchestrator.views.terminal.plan_view import Costs, show_cluster, show_plan
from orchestrator.views.terminal.progress import ProgressView
from orchestrator.views.tracking.sync import TrackerSync

_MAX_TRACKER_SECONDS = 300.0
_SECONDS_BETWEEN_REMINDERS = 20.0


@dataclass(frozen=True)
class SweepRequest:
    """The options of `mtsweep sweep`, or the arguments of `mtsweep.sweep`."""

    space: str | dict[str, Any]
    overrides: Sequence[str] = ()  # KEY=VALUE, as for --set
    tasks: str | TaskDict | None = None
    data_dir: Path | None = None
    plugins: Sequence[str] = ()
    out: str | None = None
    address: str | None = None
    ray_dashboard: bool = False
    command: Sequence[str] = ()  # the report shows it as the way to reproduce the run
    started: float = field(default_factory=time.monotonic)  # `search.time` counts from here


@dataclass(frozen=True)
class Outcome:
    """The run as a launch left it."""

    plan: Plan
    folder: RunFolder
    history: History
    is_finished: bool  # else the same request continues it
    error: Exception | None  # what stopped it, other than an interrupt or the time limit
    notes: list[str]  # for the user: why it ended, and what is missing

    @property
    def has_model(self) -> bool:
        return bool(winner_of(self.history) or stand_in(self.folder, self.history))


class Executor(Protocol):
    """What trains the trials."""

    def known_nodes(self) -> list[Node] | None:
        """The machines, if they are known before connecting."""

    def connect(self, plan: Plan, folder: RunFolder) -> AbstractContextManager[Allocation]:
        """The two methods below are called within this block."""

    def best_precision(
        self, allocation: Allocation, keep_waiting: Callable[[], bool]
    ) -> str | None:
        """What `precision: auto` means. None if it gave up waiting for a machine."""

    def run_trials(
        self, coordinator: Coordinator, allocation: Allocation, should_continue: Callable[[], bool]
    ) -> None: ...


def launch(
    request: SweepRequest, display: Display | None = None, executor: Executor | None = None
) -> Outcome:
    """Runs or continues a sweep. Bad input is raised, and any later error is in the outcome."""
    display = display or Display()
    executor = executor or _RayExecutor(request, display)
    plan, definition, folder = _prepare(request, display, executor.known_nodes(), is_dry_run=False)
    with ExitStack() as stack:
        with _blaming_the_folder(folder.root):
            with display.waiting("Checking that no other sweep uses this folder"):
                lease = stack.enter_context(Lease(folder.leases))
            folder.claim(definition)
            prepare_folder(folder, plan)
            display.run_opened(stack.enter_context(folder.log.appending()))
        ledger = Ledger(folder.ledger, before_write=lease.check)
        return _Launch(request, plan, folder, ledger, display, executor).run()


def dry_run(request: SweepRequest, display: Display) -> None:
    """Checks everything and shows the plan with its cost. It writes nothing."""
    nodes = _RayExecutor(request, display).known_nodes()
    _prepare(request, display, nodes, is_dry_run=True)


def _prepare(
    request: SweepRequest, display: Display, nodes: list[Node] | None, is_dry_run: bool
) -> tuple[Plan, Definition, RunFolder]:
    files = request.tasks, request.data_dir, request.plugins
    sweep = load_sweep(request.space, request.overrides, *files, read_run=read_past_run)
    if nodes:
        allocate(sweep.workers, nodes, trials=1)  # refuses before any download
    with display.waiting("Reading the data and the encoder, which is downloaded once"):
        plan = make_plan(sweep)
        name, definition = f"{sweep.name}-{sweep.task_set.name}", definition_of(plan)
        with _blaming_the_folder(request.out):
            folder = choose_folder(request.out, name, definition)
        if (continued := _as_continued(plan, folder)) is not plan:
            plan, definition = continued, definition_of(continued)
        _ = plan.trial_inputs  # tokenises
    allocation = _allocate(plan, nodes) if nodes else None
    need = disk_need(plan, allocation.concurrent if allocation else 1)
    free, seconds = folder.root.free_bytes(), None
    if is_dry_run and allocation:
        with display.waiting("Timing a few steps"):
            seconds = seconds_needed(plan, allocation)
    costs = Costs(need.most, free, seconds)
    show_plan(display.console, plan, folder, allocation, costs, verbose=is_dry_run)
    if free < need.least and not is_dry_run and not folder.is_run():
        raise InputError(
            f"{folder.root} has {size(free)} free, and one trial needs {size(need.least)}. "
            "Free some space, or give another --out."
        )
    return plan, definition, folder


def _as_continued(plan: Plan, folder: RunFolder) -> Plan:
    if not folder.is_run():
        return plan
    # A run keeps the scale of its errors, which its scores and its trials' ids have in them.
    if plan.formula.has_errors and (past := folder.history()).launches:
        plan = replace(plan, formula=past.formula)
    return with_patience_of(folder.definition(), plan)


@contextmanager
def _blaming_the_folder(folder: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"the run folder {folder or 'under runs/'} cannot be used: {error.strerror or error}"
            "\nCheck its permissions, or give another --out."
        ) from error


def _allocate(plan: Plan, nodes: list[Node]) -> Allocation:
    memory = max(worker_memory(each.encoder, each.trained) for each in largest_sizes(plan))
    return allocate(plan.sweep.workers, nodes, plan.trials, memory)


class _RayExecutor:
    def __init__(self, request: SweepRequest, display: Display) -> None:
        self._request, self._display = request, display

    def known_nodes(self) -> list[Node] | None:
        return None if self._request.address else [this_machine()]

    @contextmanager
    def connect(self, plan: Plan, folder: RunFolder) -> Iterator[Allocation]:
        request, display = self._request, self._display
        with connect(request.address, request.ray_dashboard, display.terminal) as self._cluster:
            now, most = self._cluster.nodes(), self._cluster.max_nodes()
            allocation = _allocate(plan, most or with_room(now, plan.sweep.workers))
            self._cluster.require_shared(folder.manifest)
            show_cluster(display.console, self._cluster, now, most, plan, allocation)
            yield allocation

    def best_precision(
        self, allocation: Allocation, keep_waiting: Callable[[], bool]
    ) -> str | None:
        return self._cluster.best_precision(allocation, keep_waiting)

    def run_trials(
        self, coordinator: Coordinator, allocation: Allocation, should_continue: Callable[[], bool]
    ) -> None:
        from orchestrator.engine.tuning import run_trials  # only now may Ray be imported

        run_trials(coordinator, allocation, should_continue)


@dataclass
class _Launch:
    _request: SweepRequest
    _plan: Plan
    _folder: RunFolder
    _ledger: Ledger
    _display: Display
    _executor: Executor

    def __post_init__(self) -> None:
        sweep = self._plan.sweep
        self._trackers = [TrackerSync(name, self._folder, sweep) for name in sweep.track]
        self._tried_before = len(self._ledger.history.configs)
        limit = self._plan.sweep.search.time or math.inf
        reserve = min(reserved_seconds(self._plan), limit / 2)
        self._deadline = self._request.started + limit - reserve
        self._timing: Timing | None = None  # once trials run

    def run(self) -> Outcome:
        plan, folder, history = self._plan, self._folder, self._ledger.history
        error: Exception | None = None
        try:
            coordinator = self._train()
            is_finished = coordinator is not None and not coordinator.has_work()
            notes = [self._why_it_ended(coordinator)]
            if is_finished and not self._has_time_to_test():
                is_finished = False
                notes.append("No time was left for the test files. The same command scores them.")
            elif coordinator and not is_finished and time.monotonic() >= self._deadline:
                coordinator.describe_unfinished()
                notes.append(unfinished_note(folder, history))
        except InputError:
            raise
        except LeaseLost as lost:  # so nothing more may be written
            return Outcome(plan, folder, history, False, lost, [f"Stopped: {lost}."])
        except Exception as raised:
            error, is_finished, notes = raised, False, [self._explain(raised)]
        try:
            with self._display.waiting("Writing the results"):
                notes.append(collect(folder, self._ledger, plan, is_finished))
                if history.launches:
                    save_for_reproducing(folder, plan, history, has_ended=True)
                    write_report(folder, history)
        except OSError as raised:
            error = error or raised
            notes.append(self._explain(raised))
        with self._display.waiting("Sending the last trials to the trackers"):
            for tracker in self._trackers:
                seconds = min(_MAX_TRACKER_SECONDS, self._deadline - time.monotonic())
                notes.append(tracker.finish(max(seconds, 3) if self._should_continue() else 3))
        different = [note for note in dict.fromkeys(notes) if note]
        return Outcome(plan, folder, history, is_finished, error, different)

    def _train(self) -> Coordinator | None:
        """None if it was stopped while it waited for the first machine."""
        launches = self._ledger.history.launches
        # `precision: auto` keeps its first meaning, so other hardware continues the same trials.
        coordinator = self._begin(launches[-1].auto_precision) if launches else None
        if coordinator and not coordinator.has_work():
            return coordinator
        with self._display.interrupts_deferred(), ExitStack() as stack:
            with self._display.waiting("Starting Ray"):
                allocation = stack.enter_context(self._executor.connect(self._plan, self._folder))
            if coordinator is None:
                self._reminded = time.monotonic()
                precision = self._executor.best_precision(allocation, self._keep_waiting)
                if precision is None:
                    return None
                coordinator = self._begin(precision)
            self._run_trials(coordinator, allocation)
        coordinator.raise_if_trials_keep_failing()
        return coordinator

    def _begin(self, auto_precision: str) -> Coordinator:
        self._ledger.append(launch_record(self._plan, [*self._request.command], auto_precision))
        save_for_reproducing(self._folder, self._plan, self._ledger.history, has_ended=False)
        return Coordinator(self._plan, self._folder, self._ledger, auto_precision)

    def _run_trials(self, coordinator: Coordinator, allocation: Allocation) -> None:
        for tracker in self._trackers:
            tracker.start()
        self._timing = Timing(self._plan, allocation)
        with ProgressView(self._display, coordinator, self._timing, self._request.started) as view:

            def should_continue() -> bool:
                view.update()
                seconds_left = self._deadline - time.monotonic()
                coordinator.queue.reserve_time(seconds_left, allocation.concurrent)
                return self._should_continue()

            if self._should_continue():
                self._executor.run_trials(coordinator, allocation, should_continue)

    def _should_continue(self) -> bool:
        return not self._display.is_interrupted() and time.monotonic() < self._deadline

    def _has_time_to_test(self) -> bool:
        """None is reserved, as cutting the trials for it would leave the run unfinished too.

        A launch with nothing else to do always scores them, or the run could never finish.
        """
        history = self._ledger.history
        if not (self._timing and self._plan.sweep.search.time and (winner := winner_of(history))):
            return True
        trial = self._plan.resolve(history.settings_of(winner), history.launch.auto_precision)
        seconds = self._timing.tests(trial) * (1 + len(configs_to_test(history)))
        return not seconds or time.monotonic() + seconds < self._deadline

    def _keep_waiting(self) -> bool:
        if (now := time.monotonic()) - self._reminded > _SECONDS_BETWEEN_REMINDERS:
            self._reminded, elapsed = now, duration(now - self._request.started)
            self._display.console.print(f"Waiting for a machine to run on, {elapsed} elapsed")
        return self._should_continue()

    def _why_it_ended(self, coordinator: Coordinator | None) -> str | None:
        sweep, tried = self._plan.sweep, len(self._ledger.history.configs)
        if self._display.is_interrupted():
            return "Interrupted. The same command continues the run."
        if coordinator is None or coordinator.has_work():
            has_test = any(task.test for task in self._plan.tasks.values())
            waiting = " Test files are scored once it has finished." * has_test
            return f"The time limit ended the run. The same command continues it.{waiting}"
        if coordinator.queue.is_cut_short:
            return (
                "The search ended early, to leave time for search.confirm's seeds. "
                "The same command continues it."
            )
        launches = self._ledger.history.launches
        has_grown = len(launches) > 1 and launches[-2].space != launches[-1].space
        if has_grown and self._tried_before == tried < sweep.space.size():
            return "The space has grown, but search.trials is used up. Raise it to go on."
        if sweep.space and tried < (sweep.search.trials or sweep.budget):
            return (
                f"The space has only {counted(tried, 'different configuration')}; all were tried."
            )
        return None

    def _explain(self, error: Exception) -> str:
        if isinstance(error, TrialsKeepFailing):
            return f"{error}\nsweep.log has the traceback. The same command tries again."
        if is_disk_full(error):
            return (
                f"The disk of {self._folder.root} is full. All finished work is intact: free some "
                "space, and the same command continues the run."
            )
        traceback.print_exception(error)  # into the log
        return f"An error stopped the run: {describe(error)}\nThe same command continues it."
