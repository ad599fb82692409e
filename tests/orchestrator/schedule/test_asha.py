"""Pruning."""

from offline import OfflineSweep, by_lr, statuses


def test_asha_keeps_the_top_share_of_those_that_reached_a_rung(sweep_file):
    file = sweep_file(
        "trial: {epochs: 5, frozen_epochs: 2}\nspace: {lr: [0.5, 0.4, 0.6, 0.55, 0.1, 0.7]}\n"
        "search: {method: grid, pruner: asha, grace: 2, reduction: 2, seeds: 2}"
    )
    configs = OfflineSweep(file).mock(by_lr).history.configs.values()
    epochs = [[len(trial.epochs) for trial in config.trials.values()] for config in configs]
    # The rungs are fine-tuning epochs 2 and 4, after 2 frozen ones. Survivors get seed two.
    assert epochs == [[7, 7], [4], [7, 7], [7, 7], [4], [7, 7]]


def test_a_trial_is_never_pruned_at_its_last_epoch(sweep_file):
    file = sweep_file(
        "trial: {epochs: 1}\nspace: {lr: [0.9, 0.1]}\nsearch: {method: grid, pruner: asha}"
    )
    assert statuses(OfflineSweep(file).mock(by_lr)) == ["complete", "complete"]
