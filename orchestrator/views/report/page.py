"""report.html: one file that loads nothing else."""

import base64
import hashlib
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2

from mtmodel.common.errors import DamagedFile
from orchestrator.run.dev_rows import DevRows
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.run.predictions import held_out, round_of
from orchestrator.run.ranking import ConfigResult, rank_configs, winner_of
from orchestrator.run.standing import dev_sets, winners_standing
from orchestrator.run.tables import tasks_of
from orchestrator.views import results
from orchestrator.views.formats import counted, number, setting, short_key
from orchestrator.views.report import findings, plots
from orchestrator.views.report.importance import importance
from orchestrator.views.text_table import TextTable

_HERE = Path(__file__).parent
_MOST_RANKED = 2000


def write_report(folder: RunFolder, history: History) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "setting": setting,
        "short_key": short_key,
        "counted": counted,
        "signed": results.signed,
        "interval": results.interval,
        "arm_name": results.arm_name,
        "picture": _as_picture,
    }
    script = (_HERE / "sort.js").read_text()
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template("page.html").render(
        script=script, script_hash=script_hash, **_content(folder, history)
    )
    folder.report.write_bytes(page.encode(errors="replace"))


def _content(folder: RunFolder, history: History) -> dict[str, Any]:
    ranking, launch, arms = rank_configs(history), history.launch, results.arm_names(history)
    named = [
        (" ".join([f"#{rank}"] * each.is_ranked + [arms.get(each.config.id, "")]).strip(), each)
        for rank, each in enumerate(ranking, start=1)
        if each.counted and each.status != "tuning"
    ]
    named = [(name or each.config.id, each) for name, each in named]
    ranked = [each for each in ranking if each.is_ranked]
    complete = [(name, each) for name, each in named if each.best_trial]
    dev, standing = dev_sets(folder, history), winners_standing(folder, history)
    shares, budget = importance(folder, history, dev, standing), findings.best_so_far(history)
    conflicts = findings.conflicts(ranking)
    data = [
        [task, each["metric"], f"{each['train_rows']:,}", f"{each['dev_rows']:,}", each["hash"]]
        for task, each in launch.data.items()
    ]
    return {
        "name": folder.root.name,
        "history": history,
        "tasks": tasks_of(history),
        "arms": arms,
        "winner": ranked[0] if ranked else None,
        "runner_up": ranked[1] if len(ranked) > 1 else None,
        "last": ranked[-1] if len(ranked) > 2 else None,
        "gap": _gap(*ranked[:2]) if len(ranked) > 1 else None,
        "standing": standing,
        "warnings": results.warnings(history, standing),
        "footnotes": list(results.footnotes(history, standing)),
        "verdicts": results.score_effects(history),
        "effects": results.effects_table(history),
        "effects_plot": history.effects and plots.effects(history),
        "ranking": results.ranking_table(ranking[:_MOST_RANKED], history, standing),
        "unlisted": max(len(ranking) - _MOST_RANKED, 0),
        "curves_plot": named and plots.curves(named, history),
        "importance": shares,
        "importance_plot": shares and plots.importance(shares),
        "budget_plot": len(budget) > 1 and plots.budget(budget),
        "trade_offs_plot": len(complete) > 1
        and len(launch.data) > 1
        and plots.trade_offs(complete, history),
        "conflict_plot": conflicts and plots.conflict(conflicts),
        "rows_seen": findings.rows_seen(complete, history),
        "failures": findings.failures(history),
        "commands": list(dict.fromkeys(shlex.join(each.command) for each in history.launches)),
        "data": TextTable(
            ["task", "metric", "train rows", "dev rows", "SHA-256 of the rows"], data
        ),
        "definition": TextTable(["key", "value"], list(map(list, folder.definition().items()))),
        "errors": _worst_errors(folder, history),
        "dev_noise": findings.dev_noise(ranked[0], ranked[1], folder, history, dev)
        if dev and len(ranked) > 1
        else None,
    }


def _gap(first: ConfigResult, second: ConfigResult) -> float:
    if first.confirmed is not None and second.confirmed is not None:
        return first.confirmed - second.confirmed
    return (first.score or 0) - (second.score or 0)


def _worst_errors(folder: RunFolder, history: History) -> dict[str, TextTable]:
    with suppress(FileNotFoundError, DamagedFile):  # the page then says that they are gone
        if winner := winner_of(history):
            dev = {task: DevRows.read(folder.dev_rows(task)) for task in tasks_of(history)}
            scored = held_out(folder, round_of(winner, history), dev_sets(folder, history))
            return findings.worst_errors(scored, dev)
    return {}


def _as_picture(svg: str) -> str:
    """As an image, whose content can neither run nor clash with the page."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
