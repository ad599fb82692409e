"""LoRA through a sweep: ids, refusals, the run folder, and the merged models."""

import shutil
from pathlib import Path

import pytest
import torch
from offline import TWENTY, OfflineSweep
from support import TINY, distance, saved_weights, write_foreign
from transformers import AutoModel

import mtsweep
from mtmodel.common.errors import InputError
from orchestrator.cli import main
from orchestrator.launch import _allocate
from orchestrator.plan.estimate import disk_need, largest_sizes
from orchestrator.plan.plan import make_plan
from orchestrator.plan.resources import Node
from orchestrator.spec.sweep import load_sweep

LORA = "trial: {lora_rank: 2, lora_alpha: 8, epochs: 1}"


def size_of(pattern, folder="run"):
    return sum(file.stat().st_size for file in Path(folder).glob(pattern) if file.is_file())


@pytest.fixture
def plan_of(sweep_file):
    return lambda *overrides: make_plan(load_sweep(str(sweep_file()), overrides))


def test_the_keys_are_in_an_id_only_where_they_have_an_effect(plan_of):
    plan = plan_of()

    def trial_id(**settings):
        return plan.resolve(plan.sweep.trial | settings, "fp32").trial_id

    assert trial_id() == trial_id(lora_alpha=3) == trial_id(lora_rank=0)
    frozen = {"epochs": 0, "frozen_epochs": 1}
    assert trial_id(**frozen) == trial_id(lora_rank=2, **frozen)
    others = [{}, {"lora_rank": 2}, {"lora_rank": 3}, {"lora_rank": 2, "lora_alpha": 3}]
    assert len({trial_id(**each) for each in others}) == 4


def test_what_cannot_work_is_refused_by_name(plan_of, task_file, tmp_path):
    with pytest.raises(InputError, match="lora_rank: 17 is more than the encoder's width of 16"):
        plan_of("trial.lora_rank=17")
    encoder = write_foreign(tmp_path / "convolutions", task_file.parent, "squeezebert")
    with pytest.raises(InputError, match=r"lora_rank: .*convolutions has no linear layers"):
        plan_of("trial.lora_rank=2", f"trial.encoder={encoder}")


@pytest.mark.parametrize("family", ["bert", "data2vec-text"])
def test_a_moved_run_exports_ordinary_models_without_the_encoder(
    sweep_file, task_file, bert, tmp_path, family, capsys
):
    encoder = tmp_path / "encoder"
    if family == "bert":
        shutil.copytree(bert, encoder)
    else:
        write_foreign(encoder, task_file.parent, family)
    file = sweep_file(f"{LORA}\nspace: {{lora_rank: [1, 2]}}\nsearch: {{keep: 2, pruner: none}}")
    sweep = OfflineSweep(file, f"trial.encoder={encoder}", "trial.averaging=0.5").train()
    before = AutoModel.from_pretrained(encoder).state_dict()
    shutil.rmtree(encoder)
    shutil.move("run", "moved")
    assert len([*Path("moved/pretrained").iterdir()]) == 1 < len(sweep.trained)
    for trial in sweep.history.trials.values():
        assert main(["export", "moved", "--trial", trial.id, "-o", trial.id]) == 0
        model, report = AutoModel.from_pretrained(trial.id, output_loading_info=True)
        assert not any(report.values())
        for name, tensor in model.state_dict().items():
            is_adapted = name.startswith("encoder.") and tensor.ndim == 2
            assert torch.equal(tensor, before[name]) != is_adapted
        rows = task_file.parent / "sample/sts-dev.tsv"
        capsys.readouterr()
        assert main(["evaluate", trial.id, str(rows), "--task", "sts"]) == 0
        assert f"pearson {trial.best.dev['sts']:.4f}" in capsys.readouterr().out
    winner = mtsweep.load_run("moved").winner["best_trial"]
    assert distance(saved_weights("moved/best"), saved_weights(winner)) == 0


def test_a_trial_that_is_taken_over_is_merged_by_the_run_that_took_it(sweep_file):
    file = sweep_file(LORA)
    OfflineSweep(file, out="first").train()
    assert OfflineSweep(file, "search.start_from=first").train().trained == []
    assert distance(saved_weights("run/best"), saved_weights("first/best")) == 0


@pytest.mark.parametrize("pattern", ["pretrained/*", "trials/*/*.safetensors"])
@pytest.mark.parametrize("norm", ["post", "pre"])
def test_damaged_weights_are_named_and_made_again_without_training(
    sweep_file, capfd, pattern, norm
):
    file, key = sweep_file(LORA), f"trial.norm={norm}"
    OfflineSweep(file, key).train()
    whole, (damaged,) = saved_weights("run/best"), Path("run").glob(pattern)
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert main(["export", "run", "-o", "model"]) == 2
    assert f"{damaged.name} is damaged" in capfd.readouterr().err
    assert OfflineSweep(file, key).train().trained == []
    assert main(["export", "run", "-o", "model"]) == 0
    assert distance(saved_weights("model"), whole) == 0


@pytest.mark.parametrize("norm", ["post", "pre"])
def test_an_exported_model_goes_on_as_an_encoder_with_new_adapters(sweep_file, norm):
    file, key = sweep_file(LORA), f"trial.norm={norm}"
    OfflineSweep(file, key, out="first").train()
    OfflineSweep(file, key, "trial.encoder=first/best", "trial.lr=1e-9").train()
    assert distance(saved_weights("run/best"), saved_weights("first/best")) < 1e-6


def test_only_an_encoder_that_lora_may_train_is_kept(sweep_file, plan_of, monkeypatch):
    OfflineSweep(sweep_file("trial: {epochs: 1, lora_alpha: 3}")).train()
    assert not Path("run/pretrained").exists()
    monkeypatch.setattr("orchestrator.plan.survey._SURVEYED_POINTS", 1)
    sampled = plan_of("space.lora_rank=[2, null]")
    assert not sampled.survey.distinct[0].config.lora_rank and sampled.lora_encoders


@pytest.mark.slow
def test_the_estimates_count_what_is_trained(sweep_file, plan_of):
    sweep, used = OfflineSweep(sweep_file(TWENTY), "search.trials=4", "trial.lora_rank=2"), []
    sweep.progress = lambda _: used.append(size_of("**/*"))
    sweep.train()
    need, full = disk_need(sweep.plan, 1), plan_of()
    assert max(*used, size_of("**/*")) < need.most < 3 * size_of("**/*")
    assert need.least < size_of("**/*")
    (sizes,), (weights, *_) = largest_sizes(sweep.plan), Path("run").glob("trials/*/*.safetensors")
    header = 8 + int.from_bytes(weights.read_bytes()[:8], "little")
    assert sizes.trained == pytest.approx(weights.stat().st_size - header, rel=0.01)
    assert largest_sizes(plan_of("space.lora_rank=[2, null]")) == largest_sizes(full)
    node = Node(cpus=4, gpus=0, memory=2 * (1e9 + 5 * sizes.encoder))
    full = plan_of("search.seeds=4")
    assert [_allocate(each, [node]).concurrent for each in (sweep.plan, full)] == [2, 1]


@pytest.mark.slow
def test_bert_tinys_checkpoints_take_under_a_twentieth_of_the_disk(sweep_file):
    file = sweep_file(f"trial: {{encoder: {TINY}, epochs: 2, steps_per_epoch: 1}}")
    OfflineSweep(file, out="full").train(epochs=1)
    OfflineSweep(file, "trial.lora_rank=16").train(epochs=1)
    for pattern in ("trials/*/epoch-1.safetensors", "trials/*/epoch-1.training.safetensors"):
        assert 0 < size_of(pattern) < size_of(pattern, "full") / 20
