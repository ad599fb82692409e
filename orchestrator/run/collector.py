"""Writes a run's results from its ledger."""

import pyarrow.parquet as pq

from mtmodel.training.features import clear_store
from orchestrator.plan.plan import Plan
from orchestrator.run.arrow_tables import effects_table, trials_table
from orchestrator.run.csv_text import csv_bytes
from orchestrator.run.final_scores import score_arms, score_model
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.run.ledger import Ledger
from orchestrator.run.models import export_trial, kept_winner, stand_in
from orchestrator.run.ranking import winner_of
from orchestrator.run.tables import leaderboard_rows


def collect(folder: RunFolder, ledger: Ledger, plan: Plan, is_finished: bool) -> str | None:
    """Returns a warning if best/ does not hold the winner's best seed."""
    history = ledger.history
    if is_finished:
        for store in folder.feature_stores():
            clear_store(store)
        folder.features.delete_if_empty()
        for phase in folder.pretrained_phases():
            phase.delete()
        folder.phases.delete_if_empty()
    _write_tables(folder, history)
    winner, kept = winner_of(history), kept_winner(folder, history)
    if kept:
        export_trial(folder, history, kept, folder.best)
        # An early test score could influence what the user tries next.
        if is_finished and score_model(folder.best, ledger, plan, kept):
            export_trial(folder, history, kept, folder.best)  # now with its test scores
    elif unfinished := stand_in(folder, history):
        export_trial(folder, history, unfinished, folder.best)
    if is_finished and history.launch.tests_arms:
        score_arms(folder, ledger, plan)
        _write_tables(folder, history)
    if winner is None or winner is kept:
        return None
    if kept:
        return f"best/ holds the winner's seed {kept.seed}; its best seed's model was not kept."
    return (
        f"The winner's model is gone from {folder.root / 'trials'}, so best/ was not written. "
        "Unless best/ has it, the sweep trains it again as its last trial."
    )


def _write_tables(folder: RunFolder, history: History) -> None:
    with (folder.root / "results.parquet").writing() as path:
        pq.write_table(trials_table(history), path)
    if rows := leaderboard_rows(history):
        content = csv_bytes(list(rows[0]), (row.values() for row in rows))
        (folder.root / "leaderboard.csv").write_bytes(content)
    if history.launches and history.launch.method == "ablation":
        with (folder.root / "effects.parquet").writing() as path:
            pq.write_table(effects_table(history), path)
