"""A run's trials as TensorBoard event files: curves for each task, and HParams."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, get_args

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams  # its `api` needs TensorFlow
from tensorboard.summary.writer.record_writer import RecordWriter

from mtmodel.common.printable import printable
from orchestrator.run.history import History, Trial
from orchestrator.run.ranking import result_of
from orchestrator.run.records import Status
from orchestrator.run.tables import epoch_metrics, tasks_of
from orchestrator.spec.space import Values
from orchestrator.views.dashboards.labels import ARM, varied_settings

_LONGEST_ARM = 200  # bytes, as it is part of a folder's name


@dataclass(frozen=True)
class _AnyValue(hparams.Domain):
    """A domain that a growing run cannot leave."""

    is_text: bool

    @property
    def dtype(self) -> type:
        return str if self.is_text else float

    def sample_uniform(self, rng: Any = None) -> NoReturn:
        raise TypeError("this domain has no bounds to draw within")

    def update_hparam_info(self, info: Any) -> None:
        info.type = api_pb2.DATA_TYPE_STRING if self.is_text else api_pb2.DATA_TYPE_FLOAT64


class CurveWriter:
    """TensorBoard reads a folder's HParams once, so what has changed goes into a new folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[str, tuple[Path, int]] = {}  # each trial's folder, and its epochs
        self._columns = ""
        self._version = 0  # of the columns

    def follow(self, history: History) -> None:
        if not history.trials:
            return
        varied, texts = varied_settings(history), defaultdict[str, set[str]](set)
        for trial in history.trials.values():
            values = _hparams(trial, varied[trial.config])
            for key, value in values.items():
                texts[key] |= {value} if isinstance(value, str) else set()
            result = result_of(history.configs[trial.config], history)
            self._follow_trial(trial, values, result.is_comparable)
        texts["status"] = set(get_args(Status))
        domains = {
            key: hparams.Discrete(sorted(own)) if own and key != "config" else _AnyValue(bool(own))
            for key, own in texts.items()
        }
        metrics = ["score", *(f"dev/{task}" for task in tasks_of(history)), "epoch"]
        self._follow_columns(domains, metrics)

    def _follow_trial(self, trial: Trial, values: Values, has_score: bool) -> None:
        folder, events = self._folder / _name(trial, values.get(ARM)), []
        earlier, written = self._written.get(trial.id, (None, 0))
        if earlier != folder:
            if earlier:
                shutil.rmtree(earlier)
            written, began = 0, trial.began.timestamp()
            summary = hparams.hparams_pb(values, trial_id=trial.id, start_time_secs=began)
            events.append(Event(wall_time=began, summary=summary))
        if events or len(trial.epochs) > written:
            _append(folder, [*events, *_epochs(trial, written, has_score)])
            self._written[trial.id] = folder, len(trial.epochs)

    def _follow_columns(self, domains: dict[str, Any], metrics: list[str]) -> None:
        """HParams shows each metric's last point, so it gets only those of the best epoch."""
        if (columns := repr([domains, metrics])) == self._columns:
            return
        if self._version:
            shutil.rmtree(self._folder / f"HParams columns {self._version}")
        self._columns, self._version = columns, self._version + 1
        summary = hparams.hparams_config_pb(
            [hparams.HParam(key, domain) for key, domain in domains.items()],
            [hparams.Metric(f"best/{name}") for name in metrics],
        )
        _append(self._folder / f"HParams columns {self._version}", [Event(summary=summary)])


def _hparams(trial: Trial, varied: Values) -> Values:
    fold = {} if trial.fold is None else {"fold": trial.fold}
    return varied | {"seed": trial.seed, **fold, "status": trial.status, "config": trial.config}


def _name(trial: Trial, arm: str | None) -> str:
    arm = " ".join(printable(arm or "").replace("/", "|").split())
    arm = arm.encode()[:_LONGEST_ARM].decode(errors="ignore")
    fold = "" if trial.fold is None else f" fold {trial.fold}"
    return f"{arm} {trial.config}/seed {trial.seed}{fold} {trial.status} {trial.id}".strip()


def _epochs(trial: Trial, written: int, has_score: bool) -> Iterator[Event]:
    """A score over fewer tasks has no place beside the others."""
    for epoch, time in list(zip(trial.epochs, _end_times(trial), strict=True))[written:]:
        metrics = epoch_metrics(trial, epoch)
        for key in ("best_score",) if has_score else ("best_score", "score"):
            del metrics[key]
        if trial.best and trial.best_until(epoch.epoch) is epoch:
            best = {key: value for key, value in metrics.items() if not key.startswith("loss/")}
            metrics |= {f"best/{key}": e for key, e in (best | {"epoch": epoch.epoch}).items()}
        yield Event(wall_time=time, step=epoch.epoch, summary=_scalars(metrics))


def _end_times(trial: Trial) -> list[float]:
    """A trial that was taken over got all its records at once; its training spaces them out."""
    times = [each.timestamp() for each in trial.scored_at]
    for at in reversed(range(1, len(times)) if trial.taken_from else ()):
        times[at - 1] = times[at] - trial.epochs[at].train_seconds
    return times


def _scalars(metrics: Mapping[str, float]) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, simple_value=e) for tag, e in metrics.items()])


def _append(folder: Path, events: Iterable[Event]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "events.out.tfevents.0").open("ab") as file:
        first = [] if file.tell() else [Event(file_version="brain.Event:2")]
        for event in (*first, *events):
            RecordWriter(file).write(event.SerializeToString())
