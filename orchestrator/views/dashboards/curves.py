"""A run's trials as TensorBoard event files: curves for each task, and HParams."""

import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hparams  # its `api` needs TensorFlow
from tensorboard.summary.writer.record_writer import RecordWriter

from orchestrator.run.history import History, Trial
from orchestrator.run.tables import epoch_metrics
from orchestrator.spec.space import label


class CurveWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._epochs_written: dict[str, int] = {}

    def follow(self, history: History) -> None:
        for trial in history.trials.values():
            written = self._epochs_written.get(trial.id, 0)
            if len(trial.epochs) > written:
                self._write(trial, written, history)
                self._epochs_written[trial.id] = len(trial.epochs)

    def _write(self, trial: Trial, written: int, history: History) -> None:
        events = []
        if not written:
            point = history.configs[trial.config].point | {"seed": trial.seed}
            values = {
                key: value if isinstance(value, int | float) else label(value)
                for key, value in point.items()
            }
            events.append(Event(file_version="brain.Event:2"))
            events.append(Event(summary=hparams.hparams_pb(values, trial_id=trial.id)))
        for epoch in trial.epochs[written:]:
            metrics = epoch_metrics(trial, epoch).items()
            scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in metrics]
            events.append(Event(step=epoch.epoch, summary=Summary(value=scalars)))
        (self._folder / trial.id).mkdir(exist_ok=True)
        with (self._folder / trial.id / "events.out.tfevents.0").open("ab") as file:
            for event in events:
                event.wall_time = time.time()
                RecordWriter(file).write(event.SerializeToString())
