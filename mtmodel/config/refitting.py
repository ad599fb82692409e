"""A trial's config, carried over to more rows."""

from dataclasses import replace

from mtmodel.config.resolved import Draw, TrialConfig
from mtmodel.nn.labels import Labels

_FROM_THE_ROWS = ("low", "high", "weights", "scale")


def on_more_rows(trained: TrialConfig, before: TrialConfig, after: TrialConfig) -> TrialConfig:
    """`before` and `after` are its settings as they resolve today, on its own rows and on all.

    Only what follows from the rows is taken from them, as another release may have trained it.
    """
    draws = {
        name: Draw(after.draws[name].rows, draw.batch_size) for name, draw in trained.draws.items()
    }
    growth = sum(draw.rows for draw in draws.values()) / sum(
        draw.rows_in(trained.fold) for draw in trained.draws.values()
    )
    tasks = {
        name: replace(
            task, labels=_labels(task.labels, before.tasks[name].labels, after.tasks[name].labels)
        )
        for name, task in trained.tasks.items()
    }
    phase = None
    if trained.pretraining:
        assert before.pretraining and after.pretraining
        phase = on_more_rows(trained.pretraining, before.pretraining, after.pretraining)
    cap = trained.steps_per_epoch and max(round(trained.steps_per_epoch * growth), 1)
    return replace(
        trained, tasks=tasks, draws=draws, steps_per_epoch=cap, folds=1, pretraining=phase
    )


def _labels(trained: Labels, before: Labels, after: Labels) -> Labels:
    if trained.threshold is None and after.weights == (1, 1):
        # With even weights its head would lose the threshold that its calibration counts on.
        after = replace(after, weights=trained.weights)
    same = (key for key in _FROM_THE_ROWS if getattr(trained, key) == getattr(before, key))
    return replace(trained, **{key: getattr(after, key) for key in same})
