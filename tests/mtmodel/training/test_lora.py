"""LoRA within one trial. test_workers.py and test_capture.py have more cases of it."""

from contextlib import nullcontext

import numpy as np
import peft
import pytest
import torch
from replay import gpu_kernels
from support import CPU, NO_DROPOUT, TINY, Lab, distance, pack, weights_of, write_foreign
from transformers import AutoModel

from mtmodel.config.execution import Execution
from mtmodel.distributed import Worker
from mtmodel.nn.encoders.bert_family import checkpoint_names
from mtmodel.nn.lora import adapters_of, is_adapter, merge_adapters
from mtmodel.training.checkpoints import CheckpointClock, load_tensors
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.scoring import outputs_of
from orchestrator.spec.trial_keys import DEFAULTS

LORA = {"lora_rank": 2, "lora_alpha": 6.0, "steps_per_epoch": 3, "lr": 1e-2, "warmup": 0.0}


def one_pair(lab, model):
    return model.sequences("para", lab.trial_inputs.tokens["para"].train, np.array([0]))


def in_pefts_names(adapters):
    """minBERT stacks three adapters where peft has one each."""
    found = {}
    for name, tensor in adapters.items():
        layer, _, kind = name.rpartition(".")
        sources = checkpoint_names(f"{layer}.weight")
        for source, part in zip(sources, tensor.chunk(len(sources)), strict=True):
            own = f"{source.removesuffix('.weight')}.lora_{kind[-1].upper()}.default.weight"
            found[f"base_model.model.{own}"] = part
    return found


@pytest.mark.parametrize(("alpha", "is_same"), [(6.0, True), (7.0, False)])
def test_outputs_gradients_and_merged_weights_are_pefts(lab, bert, alpha, is_same):
    model = lab.train(LORA | NO_DROPOUT | {"pooling": "pooler"}).model.train()
    adapters, pair = adapters_of(model.encoder), one_pair(lab, model)
    config = peft.LoraConfig(r=2, lora_alpha=alpha, target_modules="all-linear")
    theirs = peft.get_peft_model(AutoModel.from_pretrained(bert), config).eval()
    trained = {name: each for name, each in theirs.named_parameters() if each.requires_grad}
    assert trained.keys() == in_pefts_names(adapters).keys()
    theirs.load_state_dict(in_pefts_names(adapters), strict=False)

    ids, segments = (torch.tensor(each)[None].long() for each in (pair.ids, pair.segments))
    expected = theirs(input_ids=ids, token_type_ids=segments).pooler_output
    found = model.encoder.pool(model.encoder(pack(pair))[:1])
    (expected.sum() + found.sum()).backward()
    ours = {name: model.encoder.get_parameter(name).grad for name in adapters}
    merged = model.architecture.to_checkpoint(merge_adapters(model.encoder.state_dict(), 6.0))
    gaps = [
        (found - expected).abs().max().item(),
        distance(in_pefts_names(ours), {name: each.grad for name, each in trained.items()}),
        distance(merged, theirs.merge_and_unload().state_dict()),
    ]
    assert max(gaps) < 2e-5 if is_same else min(gaps) > 1e-3


@pytest.mark.parametrize(
    "family", ["albert", "deberta-v2", "distilbert", "electra", "modernbert", "mpnet"]
)
def test_any_encoder_trains_its_adapters_alone_and_equals_its_merged_self(
    task_file, tmp_path, family
):
    lab = Lab(task_file, write_foreign(tmp_path / family, task_file.parent, family), tmp_path)
    start, model = weights_of(lab.training(LORA)), lab.train(LORA | NO_DROPOUT).model.train()
    moved = {name for name, each in start.items() if not each.equal(model.state_dict()[name])}
    used = {name for name in start if is_adapter(name) and "pooler" not in name}
    assert used and {name for name in moved if name.startswith("encoder.")} == used

    plain, pair = lab.training(NO_DROPOUT).model, pack(one_pair(lab, model))
    assert (plain.encoder(pair) - model.encoder(pair)).abs().max() > 1e-2
    plain.encoder.load_state_dict(merge_adapters(model.encoder.state_dict(), 6.0))
    torch.testing.assert_close(plain.encoder(pair), model.encoder(pair), atol=1e-5, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_dev_rows_are_scored_to_the_bit_as_by_the_merged_model(lab, precision):
    training = lab.train(LORA | {"precision": precision, "pooling": "pooler"})
    merged = MultiTaskModel(
        lab.config({"precision": precision, "pooling": "pooler"}), lab.encoder.architecture
    )
    merged.load_state_dict(merge_adapters(training.model.state_dict(), 6.0))
    merged.refresh_copies()
    dev = lab.trial_inputs.tokens["sts"].dev
    assert torch.equal(*(outputs_of(e, "sts", dev, Worker(CPU)) for e in (training.model, merged)))


def test_the_adapters_start_with_no_effect_and_follow_from_the_seed(lab):
    frozen = {"frozen_epochs": 1, "steps_per_epoch": 3}
    with_them, without = (lab.train(each | frozen, stop_after=1) for each in (LORA, {}))
    assert with_them.observer.reports[0].dev == without.observer.reports[0].dev
    first, again, other = (adapters_of(lab.training(LORA | {"seed": n}).model) for n in (0, 0, 1))
    assert distance(first, again) == 0 < distance(first, other)


@pytest.mark.parametrize("which", ["lab", "huggingface_lab"])
@pytest.mark.parametrize(
    ("settings", "multiples"), [({"layer_decay": 0.5}, (0.5, 1)), ({"frozen_layers": 1}, (0, 1))]
)
def test_each_layers_adapters_move_at_its_multiple_of_the_rate(request, which, settings, multiples):
    lab = request.getfixturevalue(which)
    step = LORA | NO_DROPOUT | {"optimizer": "sgd", "steps_per_epoch": 1, "clip": None}
    plain, scaled = (weights_of(lab.train(step | each)) for each in ({}, settings))
    for name in (each for each in plain if each.endswith("lora_b") and "pooler" not in each):
        assert plain[name].any()
        torch.testing.assert_close(
            scaled[name], multiples[".1." in name] * plain[name], atol=1e-9, rtol=1e-3
        )


@pytest.mark.parametrize("which", ["lab", "huggingface_lab"])
def test_recomputing_keeps_less_and_changes_nothing_above_frozen_embeddings(request, which):
    def train(**options):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: kept.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            training = request.getfixturevalue(which).train(
                LORA | {"optimizer": "sgd"}, worker=Worker(CPU, Execution(**options))
            )
        return weights_of(training), sum(kept)

    (plain, all_kept), (frugal, kept) = train(), train(activation_checkpointing=True)
    assert distance(plain, frugal) < 1e-6 and kept < 0.7 * all_kept


@pytest.mark.parametrize("is_within", [False, True])
@pytest.mark.parametrize(
    ("which", "settings"),
    [
        ("lab", {"averaging": 0.8, "norm": "pre", "precision": "bf16", "frozen_epochs": 1}),
        ("huggingface_lab", {"balancing": "pcgrad"}),
    ],
)
def test_files_hold_no_pretrained_weight_and_resume_as_an_unbroken_run(
    request, monkeypatch, which, settings, is_within
):
    lab, settings = request.getfixturevalue(which), LORA | settings | {"epochs": 2}
    last = lab.config(settings).epochs
    monkeypatch.setattr(CheckpointClock, "is_due", lambda clock: is_within)
    broken = lab.training(settings, stop_after=None if is_within else last - 1)

    def kill(epochs_done):
        if epochs_done > last - 0.5:
            raise KeyboardInterrupt

    broken.observer.progress = kill
    with pytest.raises(KeyboardInterrupt) if is_within else nullcontext():
        broken.run()
    files = broken.checkpoints
    assert files.has_progress(last - 1) == is_within
    for file in (each for each in files.own_files() if each.name.endswith(".safetensors")):
        names = [name.partition("encoder.")[2].partition("/")[0] for name in load_tensors(file)[0]]
        assert not set(names) & lab.encoder.weights.keys()

    resumed, unbroken = lab.training(settings, checkpoints=files), lab.train(settings)
    resumed.run(last - 1)
    saved = [load_tensors(each.checkpoints.weights_file(last))[0] for each in (resumed, unbroken)]
    assert distance(*saved) == distance(weights_of(resumed), weights_of(unbroken)) == 0


def test_pre_norms_new_last_norm_is_trained_and_saved(lab):
    saved = load_tensors(lab.train(LORA | {"norm": "pre"}).checkpoints.weights_file(1))[0]
    assert saved["encoder.final_norm.bias"].any()


def test_an_average_holds_no_second_copy_of_the_pretrained_weights(lab):
    training = lab.begun(LORA | {"averaging": 0.8})
    average = training.trainer.average.model
    for name, parameter in training.model.named_parameters():
        is_shared = average.get_parameter(name).data_ptr() == parameter.data_ptr()
        assert is_shared == (name in training.model.base_weights())


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_layers_compile_whole_with_their_adapters(lab, monkeypatch, precision):
    monkeypatch.setattr(
        "mtmodel.nn.encoders.minbert.compiled",
        lambda function: torch.compile(function, dynamic=True, fullgraph=True, backend="aot_eager"),
    )

    def steps(is_compiled):
        with gpu_kernels():
            training = lab.begun(LORA | NO_DROPOUT | {"optimizer": "sgd", "precision": precision})
            if is_compiled:
                training.model.encoder.compile_layers()
            for step in range(3):
                training.trainer.step(step, training.rows_of(step))
        return weights_of(training)

    try:
        assert distance(steps(True), steps(False)) < (1e-6 if precision == "fp32" else 1e-4)
    finally:
        torch.compiler.reset()


@pytest.mark.slow
def test_at_the_default_rate_the_default_alpha_moves_an_encoder_about_as_far_as_fine_tuning(
    task_file, tmp_path
):
    lab = Lab(task_file, TINY, tmp_path)

    def states(training):
        return training.model.encoder.eval()(pack(one_pair(lab, training.model)))

    start = states(lab.training({}))
    full, default, usual = (
        (states(lab.train({"lr": DEFAULTS["lr"]} | each)) - start).norm().item()
        for each in ({}, {"lora_rank": 8}, {"lora_rank": 8, "lora_alpha": 16})
    )
    assert usual < full / 10 < full / 3 < default < 3 * full
