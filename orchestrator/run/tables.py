"""The rows of results.parquet and leaderboard.csv."""

import json
from typing import Any

from orchestrator.run.costs import Cost, RunCosts
from orchestrator.run.history import Config, History, Trial
from orchestrator.run.ranking import rank_configs, rank_trials
from orchestrator.run.records import Scored

Row = dict[str, Any]


def trial_rows(history: History) -> list[Row]:
    keys, costs = _param_keys(history), RunCosts(history)
    rows = []
    for trial in rank_trials(history):
        best = trial.best
        rows.append(
            {
                "trial": trial.id,
                "status": trial.status,
                "seed": trial.seed,
                "fold": trial.fold,
                "score": best and best.score,
                **{f"dev.{task}": best and best.dev.get(task) for task in tasks_of(history)},
                "epoch": best and best.epoch,
                "examples": trial.examples,
                "train_seconds": trial.train_seconds,
                **cost_cells(costs.of(trial.config), costs.hardware),
                "config": trial.config,
                "role": trial.role,
                "scored_on": ",".join(history.configs[trial.config].scored_on),
                "cause": trial.cause,
                **_params(history.configs[trial.config], keys),
            }
        )
    return rows


def leaderboard_rows(history: History) -> list[Row]:
    keys, confirms = _param_keys(history), has_fresh_seeds(history)
    costs = RunCosts(history)
    return [
        {
            "rank": rank if result.is_ranked else None,
            "config": result.config.id,
            "status": result.status,
            "score": result.score,
            "std": result.spread,
            "seeds": result.seeds,
            **(
                {"confirmed": result.confirmed, "confirmed_std": result.confirmed_spread}
                if confirms
                else {}
            ),
            **{f"dev.{task}": result.dev(task) for task in tasks_of(history)},
            **{
                f"test.{task}": value
                for task, value in arms_test_scores(history, result.config).items()
            },
            **cost_cells(cost := costs.of(result.config.id), costs.hardware),
            **{f"rows_per_second.{task}": cost.by_task.get(task) for task in tasks_of(history)},
            "scored_on": ",".join(result.config.scored_on),
            "best_trial": result.best_trial and result.best_trial.id,
            **_params(result.config, keys),
        }
        for rank, result in enumerate(rank_configs(history), start=1)
    ]


def cost_cells(cost: Cost, hardware: str | None) -> Row:
    return {
        "parameters": cost.parameters,
        "megabytes": cost.megabytes,
        "rows_per_second": cost.rows_per_second,
        "hardware": hardware if cost.by_task else None,
    }


def epoch_metrics(trial: Trial, epoch: Scored) -> dict[str, float]:
    """One point of a trial's curves. `best_score` is for viewers that show only the last point."""
    return {
        "score": epoch.score,
        "best_score": max(each.score for each in trial.epochs[: epoch.epoch]),
        **{f"dev/{task}": value for task, value in epoch.dev.items()},
        **{f"loss/{task}": value for task, value in epoch.loss.items()},
    }


def tasks_of(history: History) -> list[str]:
    """Those that have a dev score."""
    data = history.launch.data if history.launches else {}
    return [task for task, each in data.items() if each["metric"]]


def arms_test_scores(history: History, config: Config) -> dict[str, float | None]:
    """For each task that has a test file. Empty unless `ablation.test` has asked for them."""
    tests = history.tests if history.launch.tests_arms else {}
    own = tests[config.id].scores if config.id in tests else {}
    tested = {task for each in tests.values() for task in each.scores}
    return {task: own.get(task) for task in tasks_of(history) if task in tested}


def has_fresh_seeds(history: History) -> bool:
    return any(trial.role == "confirm" for trial in history.trials.values())


def searched_keys(history: History) -> list[str]:
    return list(dict.fromkeys(key for config in history.configs.values() for key in config.point))


def _param_keys(history: History) -> list[str]:
    fixed = (key for config in history.configs.values() for key in config.settings if key != "seed")
    return list(dict.fromkeys([*searched_keys(history), *fixed]))


def _params(config: Config, keys: list[str]) -> Row:
    return {f"params.{key}": _as_cell(config.settings.get(key)) for key in keys}


def _as_cell(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return ",".join(value) if isinstance(value, list) else value
