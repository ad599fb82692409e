"""Ablations whose trials are mocked, with predictions of a known quality."""

import numpy as np
from offline import OfflineSweep

from mtmodel.common.hashing import generator_from


def skill_of(settings):
    pooling = {"cls": 0, "max": 0.2, "mean": 0.4}[settings.get("pooling", "cls")]
    return 0.4 + pooling - 0.35 * ("head_width" in settings)


def run(file, *overrides, skill=skill_of, diverges=lambda settings: False, **options):
    def predict(settings, epoch, task):
        fixed = settings | {"encoder": None}  # its path differs in each run of the tests
        fixed = {key: fixed[key] for key in fixed.keys() - {"paced_by", "yogi.eps"}}
        random = generator_from(str(sorted(fixed.items())), epoch, task.spec.kind)
        targets = task.dev.targets
        if task.folds is not None:
            targets = targets[task.folds == settings["seed"] % len(set(task.folds))]
        return np.where(
            random.random(len(targets)) < skill(settings), targets, random.permutation(targets)
        )

    sweep = OfflineSweep(file, *overrides, out=options.pop("out", "run"))
    return sweep.mock(
        lambda settings, _: None if diverges(settings) else 0, predict=predict, **options
    )


def verdicts(sweep):
    return {row.arm: row for row in sweep.history.effects if row.metric == "score"}
