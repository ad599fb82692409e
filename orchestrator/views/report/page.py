"""report.html: one file that loads nothing else."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2

from mtmodel.inference.standing import Standing
from orchestrator.run.folder import RunFolder
from orchestrator.run.gaps import Contender, gap_between
from orchestrator.run.history import Config, History
from orchestrator.run.ranking import ConfigResult, rank_configs, winner_of
from orchestrator.run.reproduce import commands_to_reproduce
from orchestrator.run.rounds import round_of
from orchestrator.run.standing import dev_sets, winners_standing
from orchestrator.run.tables import tasks_of
from orchestrator.stats.dev_set import DevSet
from orchestrator.views import conclusions, results
from orchestrator.views.formats import counted, number, setting, short_key, signed
from orchestrator.views.report import cost_plots, effects_plot, findings, plots
from orchestrator.views.report.canvas import Plot
from orchestrator.views.report.importance import importance
from orchestrator.views.report.winner import on_tasks
from orchestrator.views.text_table import TextTable

_HERE = Path(__file__).parent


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
        "signed": signed,
        "shade": _shade,
        "picture": _as_picture,
    }
    script = (_HERE / "page.js").read_text()
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template("page.html").render(
        script=script, script_hash=script_hash, **_content(folder, history)
    )
    folder.report.write_bytes(page.encode(errors="replace"))


def _content(folder: RunFolder, history: History) -> dict[str, Any]:
    ranking, arms = rank_configs(history), results.arm_names(history)
    dev, standing = dev_sets(folder, history), winners_standing(folder, history)
    ranked, listed = [each for each in ranking if each.is_ranked], ranking[: findings.MOST_LISTED]
    winner = winner_of(history)
    winners_round = round_of(winner, history) if winner else []
    table = results.ranking_table(listed, history, standing)
    data = [
        [task, each["metric"], f"{each['train_rows']:,}", f"{each['dev_rows']:,}", each["hash"]]
        for task, each in history.launch.data.items()
    ]
    is_ablation = history.launch.method == "ablation"
    return {
        "name": folder.root.name,
        "history": history,
        "tasks": tasks_of(history),
        "seeds": sorted({each.seeds for each in ranked}),
        "arms": arms,
        "standing": standing,
        "warnings": results.warnings(history, standing),
        "footnotes": list(results.footnotes(history, standing)),
        "ablation": _ablation(history) if is_ablation else None,
        "search": None if is_ablation else _search(folder, history, ranked, dev, standing),
        "winner": ranked[0] if ranked else None,
        "winners_settings": _settings(ranked[0].config, history) if ranked else {},
        "winners_round": [each.trial for each in winners_round],
        "on_tasks": on_tasks(folder, history, winners_round, dev),
        "ranking": table,
        "ranking_with_ids": findings.with_ids(table, listed),
        "unlisted": len(ranking) - len(listed),
        "cost_plots": list(cost_plots.score_against_costs(ranking, history)),
        **_training(ranking, arms, history, standing),
        "failures": findings.failures(history),
        "trials": findings.trials(history, arms),
        "commands": "\n".join(commands_to_reproduce(folder, history)),
        "data": TextTable(
            ["task", "metric", "train rows", "dev rows", "SHA-256 of the rows"], data
        ),
        "definition": TextTable(["key", "value"], list(map(list, folder.definition().items()))),
    }


def _ablation(history: History) -> dict[str, Any]:
    has_results = any(each.delta is not None for each in history.effects)
    return {
        "tally": conclusions.tally(history),
        "conclusions": conclusions.conclusions(history),
        "table": results.effects_table(history),
        "shown": results.effects_table(history, with_notes=False),  # they are in the remarks
        "plots": has_results and (effects_plot.wide(history), effects_plot.narrow(history)),
    }


def _search(
    folder: RunFolder,
    history: History,
    ranked: list[ConfigResult],
    dev: dict[str, DevSet],
    standing: Standing,
) -> dict[str, Any]:
    shares, budget = importance(folder, history, dev, standing), findings.best_so_far(history)
    leaders = [Contender(folder, history, each) for each in ranked[:2]]
    return {
        "gap": gap_between(leaders[0], leaders[1], dev) if len(leaders) > 1 else None,
        "last": ranked[-1] if len(ranked) > 2 else None,
        "importance": shares,
        "importance_plot": shares and plots.importance(shares),
        "budget_plot": len(budget) > 1 and budget[-1][0] and plots.budget(budget),
    }


def _training(
    ranking: list[ConfigResult], arms: dict[str, str], history: History, standing: Standing
) -> dict[str, Any]:
    named = []
    for rank, each in enumerate(ranking, start=1):
        if each.counted and each.status != "tuning":
            name = arms.get(each.config.id, each.config.id)
            named.append((f"#{rank} {name}" if each.is_ranked else name, each))
    shown = [each for _, each in named]
    return {
        "leaders": [
            (name, colour) for (name, _), colour in zip(named, plots.LEADERS, strict=False)
        ],
        "dev_curves": list(plots.dev_curves(shown, history, standing)),
        "loss_curves": list(plots.loss_curves(shown, history)),
        "trade_offs": list(plots.trade_offs(shown, history)),
        "conflict": list(plots.conflict(findings.conflicts(ranking))),
        "rows_seen": findings.rows_seen(named, history),
    }


def _settings(config: Config, history: History) -> dict[str, Any]:
    return results.arm_settings(config, history) or config.settings


def _as_picture(plot: Plot) -> str:
    """As an image, whose content can neither run nor clash with the page."""
    return "data:image/svg+xml;base64," + base64.b64encode(plot.svg.encode()).decode()


def _shade(cell: str, row: list[str]) -> str:
    """A confusion matrix's count, as a share of its row."""
    count, *counts = (int(each.replace(",", "")) for each in (cell, *row[1:]))
    return f"{count / max(sum(counts), 1):.2f}"
