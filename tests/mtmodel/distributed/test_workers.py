"""The worker count changes speed only: one worker, DDP and ZeRO 1, 2 and 3, on real processes."""

import dataclasses
from unittest.mock import patch

import pytest
import torch
from matrix import Case, run_alone, run_group
from support import CPU, NO_DROPOUT, distance

from mtmodel.config.execution import Execution
from mtmodel.distributed import Worker
from mtmodel.optim.balancers import BALANCERS
from mtmodel.training.checkpoints import load_tensors

pytestmark = pytest.mark.slow

STRATEGIES = ("ddp", "zero1", "zero2", "zero3")
# Batches of 5 fit neither 2 nor 3 workers, and MT-DNN's last ones here have 1, 2 and 3 rows.
BASE = {"batch_size": 5, "weight_decay": 0.1, "epochs": 2, "steps_per_epoch": 10, **NO_DROPOUT}
# AdamW would blow up the rounding of gradients that are truly zero, such as key biases'.
BASE |= {"adamw.eps": 1e-3}
SGD = {"optimizer": "sgd", "lr": 0.05}
ADAMW, YOGI = {"optimizer": "adamw", "lr": 2e-3}, {"optimizer": "yogi", "lr": 5e-3}
ONE_STEP = {"epochs": 1, "steps_per_epoch": 1, "warmup": 0.0}
# After one plain step at a rate of 1, a weight has moved by its gradient.
GRADIENT = ONE_STEP | {"optimizer": "sgd", "lr": 1.0, "weight_decay": 0.0, "clip": None}
PCGRAD, BF16 = {"balancing": "pcgrad"}, {"precision": "bf16"}
STATEFUL = ("famo", "gradnorm")
RECIPE = {"head_lr": 5e-3, "layer_decay": 0.5, "frozen_layers": 1, "averaging": 0.8}
RECIPE |= {"swap_pairs": True, "per_task.sst.loss": "ordinal", "pooling": "cls"}
LORA = {"lora_rank": 3, "lora_alpha": 12.0, "steps_per_epoch": 3}
TRIALS = {
    "gradient": GRADIENT,
    "pcgrad gradient": GRADIENT | PCGRAD,
    "joint sgd": SGD | {"clip": 0.3},
    "shuffled batches adamw": ADAMW
    | {"sampling": "proportional", "steps_per_epoch": None, "epochs": 1},
    "round robin yogi": YOGI | {"sampling": "round_robin", "per_task.sst.pooling": "pooler"},
    "annealed uncertainty": ADAMW | {"sampling": "annealed", "balancing": "uncertainty"},
    "pcgrad adamw": ADAMW | PCGRAD | {"pair": "enhanced"},
    "frozen first": ADAMW | {"frozen_epochs": 1, "epochs": 1, "per_task.sts.pair": "cosine"},
    "frozen pcgrad": YOGI | PCGRAD | {"frozen_epochs": 1, "epochs": 1, "norm": "pre"},
    "recipe": ADAMW | RECIPE,
    "lora": ADAMW | LORA | {"frozen_epochs": 1, "averaging": 0.8, "per_task.sst.pooling": "pooler"},
    "lora pcgrad": SGD | LORA | PCGRAD | {"epochs": 1, "norm": "pre"},
    "a task ablated": SGD | {"train_tasks": ["sst", "sts"], "head_layers": 2},
    "sst alone in a step": ADAMW
    | ONE_STEP
    | {"sampling": "round_robin", "train_tasks": ["sst", "sts"]},
    **{
        name: SGD | {"balancing": name, "per_task.sst.weight": 2.0, "steps_per_epoch": 3}
        for name in ("upgrad", "cagrad", "mgda", *STATEFUL)
    },
}
FRUGAL = {"micro_batch_size": 1, "activation_checkpointing": True}
FRUGAL_TRIALS = ("gradient", "pcgrad gradient", "annealed uncertainty", "frozen first", "recipe")
FRUGAL_TRIALS += ("lora", *STATEFUL)
OFFLOAD = {"zero_optimization": {"offload_optimizer": {"device": "cpu"}, "sub_group_size": 2000}}
ON_THREE = ("gradient", "pcgrad gradient", "shuffled batches adamw")
FOREIGN = SGD | {"batch_size": 15, "steps_per_epoch": 2, "epochs": 1}
RESUMED = ADAMW | {"sampling": "round_robin", "balancing": "uncertainty", "steps_per_epoch": 2}
RESUMED |= {"averaging": 0.8}
FEW_STEPS = ADAMW | {"epochs": 1, "steps_per_epoch": 3, "max_length": 12}
OF_KINDS = {
    "lists": FEW_STEPS | {"per_task.answers.loss": "listwise", "listwise.negatives": 2},
    "in batch, after a phase": FEW_STEPS
    | {"pair": "cosine", "pretrain_tasks": ["text"], "pretrain_lr": 2e-3},
}


def combinations(trials):
    return [
        (trial, strategy)
        for trial in trials
        for strategy in STRATEGIES
        if strategy != "zero3"
        or not BALANCERS[TRIALS[trial].get("balancing", "sum")].compares_gradients
    ]


@pytest.fixture(scope="module")
def case(lab):
    def make(settings, strategy="ddp", options=(), **rest):
        return Case(lab.config(BASE | settings), Execution(strategy, **dict(options)), **rest)

    return make


@pytest.fixture(scope="module")
def alone(lab, tmp_path_factory):
    return lambda case: run_alone(case, lab.trial_inputs, tmp_path_factory.mktemp("alone"))


@pytest.fixture(scope="module")
def of_kinds(kinds_lab):
    def make(name, strategy="ddp", **options):
        config = kinds_lab.config(BASE | OF_KINDS[name])
        return Case(config, Execution(strategy, **options), trial_inputs=kinds_lab.trial_inputs)

    return make


@pytest.fixture(scope="module")
def two(lab, huggingface_lab, of_kinds, case, alone, tmp_path_factory):
    cases = {key: case(TRIALS[key[0]], key[1]) for key in combinations(TRIALS)}
    for trial, strategy in combinations(FRUGAL_TRIALS):
        cases[trial, strategy, "frugal"] = case(TRIALS[trial], strategy, FRUGAL)
    for trial, strategy in combinations(STATEFUL):
        halfway = alone(case(TRIALS[trial], stop_after=1)).checkpoints
        cases[trial, strategy, "resumed"] = case(TRIALS[trial], strategy, resume=(halfway, 1))
    for strategy in STRATEGIES:
        cases |= {(name, strategy): of_kinds(name, strategy) for name in OF_KINDS}
        halfway = alone(case(RESUMED, stop_after=1)).checkpoints
        cases["resumed", strategy] = case(RESUMED, strategy, resume=(halfway, 1))
        cases["stopped", strategy] = case(RESUMED, strategy, stop_after=1)
        cases["cut short", strategy] = case(RESUMED, strategy, {"checkpoint_every": 0})
        execution = Execution(strategy, activation_checkpointing=True)
        foreign = huggingface_lab.config(BASE | FOREIGN)
        cases["huggingface", strategy] = Case(
            foreign, execution, trial_inputs=huggingface_lab.trial_inputs
        )
        upper = huggingface_lab.config(BASE | FOREIGN | {"frozen_layers": 1})
        cases["upper", strategy] = Case(upper, execution, trial_inputs=huggingface_lab.trial_inputs)
        adapted = huggingface_lab.config(BASE | FOREIGN | LORA)
        cases["huggingface lora", strategy] = Case(
            adapted, execution, trial_inputs=huggingface_lab.trial_inputs
        )
        halfway = alone(case(RESUMED | LORA, stop_after=1)).checkpoints
        cases["resumed lora", strategy] = case(RESUMED | LORA, strategy, resume=(halfway, 1))
        cases["bf16 lora", strategy] = case(GRADIENT | LORA | ONE_STEP | BF16, strategy)
        cases["dropout", strategy] = case(ONE_STEP | {"encoder_dropout": 0.5}, strategy)
        cases["overlapped", strategy] = case(
            RESUMED | {"epochs": 4}, strategy, stop_after=2, overlaps=True
        )
        cases["bf16 steps", strategy] = case(SGD | {"precision": "bf16"}, strategy)
        cases["bf16", strategy] = case(GRADIENT | {"precision": "bf16"}, strategy)
        poisoned = {"precision": "bf16"} | ({} if strategy == "zero3" else PCGRAD)
        cases["poisoned", strategy] = case(poisoned, strategy, poisoned_task="para")
    for strategy in ("zero2", "zero3"):
        cases["offload", strategy] = case(
            TRIALS["round robin yogi"], strategy, {"deepspeed": OFFLOAD}
        )
    return run_group(2, cases, lab.trial_inputs, tmp_path_factory.mktemp("two"))


@pytest.fixture(scope="module")
def three(lab, case, tmp_path_factory):
    cases = {key: case(TRIALS[key[0]], key[1]) for key in combinations(ON_THREE)}
    return run_group(3, cases, lab.trial_inputs, tmp_path_factory.mktemp("three"))


def assert_same(ranks, expected):
    first = ranks[0]
    assert all(distance(rank.weights, first.weights) == 0 for rank in ranks)
    assert distance(first.weights, expected.weights) < 1e-5
    assert first.optimizer_state.keys() == expected.optimizer_state.keys()
    for name, state in expected.optimizer_state.items():
        assert not state or distance(first.optimizer_state[name], state) < 1e-5
    for ours, theirs in zip(first.reports, expected.reports[-len(first.reports) :], strict=True):
        assert ours.examples == theirs.examples
        assert ours.dev == pytest.approx(theirs.dev, abs=1e-5)
        assert ours.loss == pytest.approx(theirs.loss, abs=1e-5)
        assert ours.notes == pytest.approx(theirs.notes, abs=1e-4)


@pytest.mark.parametrize(("trial", "strategy"), combinations(TRIALS))
def test_two_workers_equal_one(two, alone, case, trial, strategy):
    assert_same(two[trial, strategy], alone(case(TRIALS[trial])))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", OF_KINDS)
def test_two_workers_equal_one_on_tokens_and_lists(two, alone, of_kinds, name, strategy):
    assert_same(two[name, strategy], alone(of_kinds(name)))


@pytest.mark.parametrize(("trial", "strategy"), combinations(ON_THREE))
def test_three_workers_equal_one(three, alone, case, trial, strategy):
    assert_same(three[trial, strategy], alone(case(TRIALS[trial])))


@pytest.mark.parametrize("trial", TRIALS)
def test_the_tolerance_would_notice_one_row_more_in_a_batch(alone, case, trial):
    other = alone(case(TRIALS[trial] | {"batch_size": 6}))
    assert distance(other.weights, alone(case(TRIALS[trial])).weights) > 1e-4


def test_pcgrad_has_a_conflict_to_resolve_in_these_trials(alone, case):
    assert distance(alone(case(GRADIENT)).weights, alone(case(GRADIENT | PCGRAD)).weights) > 1e-3


@pytest.mark.parametrize(("trial", "strategy"), combinations(FRUGAL_TRIALS))
def test_micro_batches_and_recomputing_change_nothing(two, alone, case, trial, strategy):
    expected = alone(case(TRIALS[trial]))
    assert_same(two[trial, strategy, "frugal"], expected)
    assert_same([alone(case(TRIALS[trial], options=FRUGAL))], expected)


def test_micro_batches_and_recomputing_do_keep_less_for_the_backward_pass(lab):
    def most_kept(**options):
        training = lab.training(ONE_STEP, worker=Worker(CPU, Execution(**options)))
        kept = []
        training.objective.register_forward_pre_hook(lambda *_: kept.append(0))

        def keep(tensor):
            kept[-1] += tensor.numel()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            training.run()
        return max(kept)

    assert most_kept(micro_batch_size=2) < most_kept() / 2
    assert most_kept(activation_checkpointing=True) < most_kept() / 2


def test_recomputing_draws_the_same_dropout_masks(alone, case):
    noisy = GRADIENT | {"encoder_dropout": 0.3}
    recomputed = alone(case(noisy, options={"activation_checkpointing": True}))
    assert distance(recomputed.weights, alone(case(noisy)).weights) < 1e-6


@pytest.mark.parametrize("strategy", ["zero2", "zero3"])
def test_a_users_deepspeed_settings_change_nothing(two, alone, case, strategy):
    assert_same(two["offload", strategy], alone(case(TRIALS["round robin yogi"])))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_idle_head_and_its_optimizer_state_do_not_move(two, lab, strategy):
    start = lab.training(BASE | TRIALS["sst alone in a step"]).objective.state_dict()
    for rank in two["sst alone in a step", strategy]:
        for name in ("model.heads.0.layers.1.weight", "model.heads.1.layers.1.weight"):
            is_sst = ".0.layers" in name
            assert torch.equal(rank.weights[name], start[name]) != is_sst
            assert (name in rank.optimizer_state) == is_sst


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_ranks_share_the_task_and_split_its_rows(three, alone, case, strategy):
    trial = "shuffled batches adamw"
    wholes = alone(case(TRIALS[trial])).shares
    assert min(len(rows) for whole in wholes for rows in whole.values()) == 1
    for whole, *parts in zip(
        wholes, *(rank.shares for rank in three[trial, strategy]), strict=True
    ):
        ((task, rows),) = whole.items()
        assert all(list(part) == [task] for part in parts)
        assert sorted(row for part in parts for row in part[task]) == sorted(rows)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_checkpoint_goes_on_under_any_strategy_and_worker_count(two, alone, case, strategy):
    unbroken = alone(case(RESUMED))
    assert_same(two["resumed", strategy], unbroken)
    halfway = two["stopped", strategy][0].checkpoints
    assert_same([alone(dataclasses.replace(case(RESUMED), resume=(halfway, 1)))], unbroken)


@pytest.mark.parametrize(("trial", "strategy"), combinations(STATEFUL))
def test_a_balancers_state_goes_on_under_any_strategy(two, alone, case, trial, strategy):
    assert_same(two[trial, strategy, "resumed"], alone(case(TRIALS[trial])))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_checkpoint_from_within_an_epoch_does_too(two, alone, case, strategy):
    saved = two["cut short", strategy][0].checkpoints
    assert saved.latest(epochs_done=1).totals.steps == 2
    assert_same([alone(case(RESUMED, resume=(saved, 1)))], alone(case(RESUMED)))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_another_kind_of_encoder_trains_the_same_on_two_workers(
    two, huggingface_lab, tmp_path, strategy
):
    case = Case(huggingface_lab.config(BASE | FOREIGN))
    assert_same(
        two["huggingface", strategy], run_alone(case, huggingface_lab.trial_inputs, tmp_path)
    )


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_lora_does_too_and_resumes_and_saves_the_same(two, alone, case, huggingface_lab, strategy):
    config = huggingface_lab.config(BASE | FOREIGN | LORA)
    expected = alone(Case(config, trial_inputs=huggingface_lab.trial_inputs))
    assert_same(two["huggingface lora", strategy], expected)
    assert_same(two["resumed lora", strategy], alone(case(RESUMED | LORA)))
    both = two["lora", strategy][0], alone(case(TRIALS["lora"]))
    assert distance(*(load_tensors(e.checkpoints.weights_file(3))[0] for e in both)) < 1e-5
    in_fp32 = alone(case(GRADIENT | LORA | ONE_STEP)).weights
    assert 1e-5 < distance(two["bf16 lora", strategy][0].weights, in_fp32) < 2e-2


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_workers_draw_different_dropout_masks(two, strategy):
    first, second = two["dropout", strategy]
    assert first.masks[0].any() and not torch.equal(first.masks[0], second.masks[0])
    assert distance(first.weights, second.weights) == 0


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_workers_stop_together_when_the_decision_comes_late(two, alone, case, strategy):
    ranks, expected = (
        two["overlapped", strategy],
        alone(case(RESUMED | {"epochs": 4}, stop_after=2)),
    )
    assert [report.epoch for report in ranks[0].reports] == [1, 2]
    assert distance(ranks[0].weights, ranks[1].weights) == 0
    files = (each.checkpoints.weights_file(2) for each in (ranks[0], expected))
    assert distance(*(load_tensors(file)[0] for file in files)) < 1e-5


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_bf16_copies_follow_the_weights_over_many_steps(two, alone, case, strategy):
    trial = case(SGD | {"precision": "bf16"})
    gap = distance(two["bf16 steps", strategy][0].weights, alone(trial).weights)
    with patch("mtmodel.distributed.engine.Engine._refresh_copies"):
        assert gap < distance(two["bf16 steps", strategy][0].weights, alone(trial).weights) / 5


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_bf16_runs_and_stays_near_fp32(two, strategy):
    gap = distance(two["bf16", strategy][0].weights, two["gradient", strategy][0].weights)
    assert 1e-5 < gap < 2e-2


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_rank_applies_a_step_whose_gradient_is_infinite_on_one(two, lab, strategy):
    start = lab.training(BASE).objective.state_dict()
    for rank in two["poisoned", strategy]:
        assert rank.diverged
        assert distance(rank.weights, start) == 0


def test_pcgrad_holds_about_one_gradient_more_for_each_task_and_no_more_later(lab):
    def peak(balancing, steps):
        settings = {"balancing": balancing, "steps_per_epoch": steps, "batch_size": 1}
        training = lab.training(settings | SGD)
        training._end_epoch = lambda totals: None
        with torch.profiler.profile(profile_memory=True) as profile:
            training.run()
        changes = [each for each in profile.profiler.kineto_results.events() if each.nbytes()]
        changes.sort(key=lambda each: each.start_ns())
        return torch.tensor([each.nbytes() for each in changes]).cumsum(0).max().item()

    gradient = sum(array.nbytes for array in lab.encoder.weights.values())
    with patch("mtmodel.nn.encoders.minbert.MinBert.word_embeddings", lambda _: None):  # as a GPU
        dense = peak("pcgrad", 3)
        assert 0 < dense - peak("sum", 3) < 3.5 * gradient
        assert peak("pcgrad", 30) < dense + 0.5 * gradient
    assert peak("pcgrad", 3) < dense  # a CPU keeps only the words' rows that are used


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_recomputing_reaches_the_layers_above_frozen_ones(two, alone, huggingface_lab, strategy):
    config = huggingface_lab.config(BASE | FOREIGN | {"frozen_layers": 1})
    assert_same(
        two["upper", strategy], alone(Case(config, trial_inputs=huggingface_lab.trial_inputs))
    )
