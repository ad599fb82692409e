"""Writes a run's results from its ledger."""

import csv
import io

import pyarrow as pa
import pyarrow.parquet as pq

from mtmodel.checkpoints import Checkpoints
from mtmodel.errors import InputError
from mtmodel.export import export_model
from orchestrator.plan import Plan
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.run.ranking import winner_of
from orchestrator.run.tables import leaderboard_rows, tasks_of, trial_rows


def collect(folder: RunFolder, history: History, plan: Plan) -> None:
    with (folder.root / "results.parquet").writing() as path:
        pq.write_table(_results(history), path)
    if rows := leaderboard_rows(history):
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        (folder.root / "leaderboard.csv").write_bytes(text.getvalue().encode())
    _export_winner(folder, history, plan)


def _results(history: History) -> pa.Table:
    """Its columns keep their types when all their values are missing."""
    rows = trial_rows(history)
    types = {
        "trial": pa.string(),
        "status": pa.string(),
        "seed": pa.int64(),
        "score": pa.float64(),
        **{f"dev.{task}": pa.float64() for task in tasks_of(history)},
        "epoch": pa.int64(),
        "examples": pa.int64(),
        "train_seconds": pa.float64(),
        "config": pa.string(),
        "cause": pa.string(),
    }
    names = rows[0] if rows else types
    return pa.table(
        {name: pa.array([row[name] for row in rows], types.get(name)) for name in names}
    )


def _export_winner(folder: RunFolder, history: History, plan: Plan) -> None:
    winner = winner_of(history)
    if winner is None or winner.best is None:
        return
    best, settings = winner.best, history.configs[winner.config].settings
    weights = Checkpoints(folder.trial(winner.id)).weights_file(best.epoch)
    resolved = plan.resolve(settings, history.launches[-1].auto_precision, winner.seed)
    origin = {
        "trial": winner.id,
        "epoch": best.epoch,
        "score": best.score,
        "dev": best.dev,
        "settings": settings | {"seed": winner.seed},
    }
    encoder = plan.encoders[resolved.encoder]
    try:
        export_model(folder.root / "best", weights, resolved.config, encoder, origin)
    except FileNotFoundError as error:
        raise InputError(
            f"best/ cannot be written, as {weights} is gone. Restore it, or train the winner "
            f"again from a file with `extends: {folder.root}`."
        ) from error
