"""How often ablations find what is not there, and what is, on simulated dev predictions.

A study has four arms, two epochs and two tasks of SST's and STS's sizes, and goes through the
product's own choice of epochs, intervals and verdicts.
"""

import argparse
from dataclasses import dataclass

import numpy as np

from mtmodel.tasks.kinds import metric_named
from mtmodel.tasks.splitting import BLOCKS
from orchestrator.stats.effects import Comparison, Family, compare
from orchestrator.stats.halves import DevSet, SplitHalfScores
from orchestrator.stats.score import make_formula

ARMS, EPOCHS = 4, 2
ROWS = {"accuracy": 1101, "pearson": 863}
FORMULA = make_formula("mean", {name: name for name in ROWS}, {})


@dataclass(frozen=True)
class Noise:
    seed: float  # a trial's luck with all rows
    arm_row: float  # an arm's luck with a row, whatever the seed
    seed_row: float  # a trial's luck with a row


NOISES = {
    "mostly seeds": Noise(0.08, 0.05, 0.1),
    "mixed": Noise(0.03, 0.2, 0.3),
    "mostly dev rows": Noise(0.005, 0.4, 0.1),
}


def simulate(number: int, seeds: int, noise: Noise, gain: float = 0.0) -> list[Comparison]:
    """Only the first arm has a `gain`, in skill; every other difference is luck."""
    random = np.random.default_rng([number, seeds])
    truth, difficulty = ({t: random.normal(size=n) for t, n in ROWS.items()} for _ in range(2))
    targets = {"accuracy": np.ones(ROWS["accuracy"]), "pearson": truth["pearson"]}
    dev = {
        task: DevSet(metric_named(task), targets[task], random.integers(BLOCKS, size=rows))
        for task, rows in ROWS.items()
    }

    def arm(skill: float) -> list[SplitHalfScores]:
        own = {t: difficulty[t] + noise.arm_row * random.normal(size=n) for t, n in ROWS.items()}
        trials = []
        for _ in range(seeds):
            epochs, level = [], skill + noise.seed * random.normal()
            for _ in range(EPOCHS):
                error = {
                    t: own[t] + noise.seed_row * random.normal(size=n) for t, n in ROWS.items()
                }
                is_right = (error["accuracy"] < level).astype(np.int16)
                value = (1 + level) * truth["pearson"] + error["pearson"]
                epochs.append({"accuracy": is_right, "pearson": value})
            trials.append(SplitHalfScores.of(epochs, dev))
        return trials

    base = arm(0.0)
    return [
        compare(
            [([b, b], [a, a]) for b, a in zip(base, arm(skill), strict=True)], [*ROWS], FORMULA, dev
        )
        for skill in [gain, *[0.0] * (ARMS - 1)]
    ]


def verdicts(study: list[Comparison], is_ladder: bool) -> list[str]:
    """On the score. A ladder of two steps keeps its base until its first verdict."""
    steps = [study[:2], study[2:]] if is_ladder else [study]
    families = [Family(len(step), len(step) * len(ROWS), len(step) / ARMS) for step in steps]
    return [
        rows[0].verdict for f, step in zip(families, steps, strict=True) for rows in f.judge(step)
    ]


def false_share(studies: list[list[Comparison]], is_ladder: bool) -> float:
    return float(np.mean([set(verdicts(each, is_ladder)) != {"unclear"} for each in studies]))


def power(
    null: list[list[Comparison]], seeds: int, noise: Noise, errors: float, count: int
) -> float:
    """For an effect of so many true standard errors, in the ladder, which is the stricter."""

    def delta(study: list[Comparison]) -> float:
        return study[0].effects[0].value - study[0].effects[0].base

    wanted = errors * np.std(
        [each.effects[0].value - each.effects[0].base for s in null for each in s]
    )
    gain = 0.1
    for _ in range(2):  # the score is nearly, not quite, linear in skill
        moved = [delta(simulate(n, seeds, noise, gain)) - delta(null[n]) for n in range(10)]
        gain *= wanted / np.mean(moved)
    found = [verdicts(simulate(n, seeds, noise, gain), True)[0] == "better" for n in range(count)]
    return float(np.mean(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=400)
    count = parser.parse_args().studies
    print("| noise | seeds | false, one base | false, ladder | found at 4 SE | found at 6 SE |")
    print("|---|---|---|---|---|---|")
    for name, noise in NOISES.items():
        for seeds in (3, 5, 10):
            null = [simulate(number, seeds, noise) for number in range(count)]
            shares = [false_share(null, is_ladder) for is_ladder in (False, True)]
            shares += [power(null, seeds, noise, errors, count // 4) for errors in (4, 6)]
            print(f"| {name} | {seeds} | {' | '.join(f'{s:.1%}' for s in shares)} |", flush=True)


if __name__ == "__main__":
    main()
