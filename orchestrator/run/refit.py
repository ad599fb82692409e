"""A kept trial, trained again on its train and dev rows together. The run is only read."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from mtmodel.common.errors import InputError
from mtmodel.common.gpus import choose_device
from mtmodel.common.hashing import digest
from mtmodel.common.storage import Location
from mtmodel.config.execution import Execution
from mtmodel.config.identity import identity_of
from mtmodel.config.plugins import Plugin
from mtmodel.config.refitting import on_more_rows
from mtmodel.config.resolution import resolve
from mtmodel.config.resolved import TrialConfig
from mtmodel.distributed import Worker
from mtmodel.inference.description import Description, Refit
from mtmodel.inference.export import export_model, save_base_weights, save_tokenizer_and_plugins
from mtmodel.inference.predictor import Predictor
from mtmodel.inference.standing import Standing
from mtmodel.nn.encoders.pretrained import Pretrained
from mtmodel.tables.in_memory import readable
from mtmodel.tasks.joining import Joined, join_dev
from mtmodel.tasks.task import Task, tokenise
from mtmodel.training.checkpoints import load_tensors
from mtmodel.training.kept_heads import TrainedHeads
from mtmodel.training.loop import TrialInputs
from mtmodel.training.refitting import Refitting, buffers_of_heads
from mtmodel.training.reports import Observer
from orchestrator.run import inputs
from orchestrator.run.final_scores import facts_of_test
from orchestrator.run.folder import RunFolder
from orchestrator.run.models import describe_trial, find_kept
from orchestrator.run.refit_folder import RefitFolder
from orchestrator.run.rounds import chosen_epoch
from orchestrator.spec.options import Workers
from orchestrator.spec.task_set import TaskSet
from orchestrator.spec.trial_keys import to_settings


@dataclass(frozen=True)
class RefitRequest:
    """The options of `mtsweep refit`, or the arguments of `run.refit`."""

    run: str
    out: str
    trial: str | None = None
    data_dir: Path | None = None
    encoder: str | None = None
    plugins: Sequence[str] = ()
    device: str | None = None
    micro_batch_size: int | None = None


@dataclass(frozen=True)
class RefitPlan:
    earlier: Description  # the trial's
    refitting: Refitting
    out: RefitFolder
    tasks: dict[str, Joined]
    dev_hashes: list[str]
    encoder: Pretrained
    heads: TrainedHeads | None  # if the encoder is an exported model
    plugins: list[Plugin]
    fitted: dict[str, torch.Tensor]  # the trial's, such as its thresholds
    worker: Worker
    is_tested: bool  # the run has scored its configuration on the test files

    @property
    def id(self) -> str:
        """Equal for two refits of which one can continue the other."""
        rows = {name: each.task.train.fingerprint for name, each in self.tasks.items()}
        config, epoch = identity_of(self.refitting.config), self.refitting.last_epoch
        return digest([self.earlier.origin["trial"], config, epoch, rows])


def plan_refit(request: RefitRequest) -> RefitPlan:
    """Checks everything, and writes nothing."""
    folder, out = RunFolder(Location.of(request.run)), RefitFolder(Location.of(request.out))
    history = folder.history()
    out.require_free(folder)
    trial = find_kept(folder, history, request.trial)
    earlier = describe_trial(folder, history, trial)
    trained = earlier.config
    worker = _worker(request, inputs.workers_of(folder), trained)
    plugins = inputs.find_plugins(folder, earlier, request.plugins)
    inputs.require_same_numerics(folder, trained)
    names = sorted({name for stage in trained.stages for name in stage.draws})
    task_set, tasks = inputs.find_tasks(folder, history, names, request.data_dir)
    with readable(task_set.tables):
        joined = {name: join_dev(name, tasks, task_set.specs, task_set.folder) for name in names}
    encoder, heads = inputs.find_encoder(folder, earlier, request.encoder)
    settings = to_settings(history.settings_of(trial) | {"train_tasks": list(trained.tasks)})
    before, after = (
        resolve(settings, own, encoder.architecture, trained.precision)
        for own in (tasks, {name: each.task for name, each in joined.items()})
    )
    files, epoch = folder.trial(trial.id), chosen_epoch(trial, history)
    weights = load_tensors(files.weights_file(earlier.origin["epoch"]))[0]
    # Under folds that is another epoch, and a model grows surer with each.
    weights |= {name: torch.from_numpy(each) for name, each in files.fitted(epoch).items()}
    return RefitPlan(
        earlier,
        Refitting(on_more_rows(trained, before, after), epoch, out.work),
        out,
        joined,
        _dev_hashes(task_set, {name: tasks[name] for name in _trained_tasks(trained)}),
        encoder,
        heads,
        plugins,
        buffers_of_heads(weights),
        worker,
        is_tested=trial.config in history.tests,
    )


def train_refit(plan: RefitPlan, observer: Observer, of_phase: Observer) -> Description:
    """Trains it, or goes on from its checkpoint, and writes the model. Hold `plan.out`."""
    encoder, refitting = plan.encoder, plan.refitting
    config, tasks = refitting.config, {name: each.task for name, each in plan.tasks.items()}
    tokens = {name: tokenise(tasks[name], encoder.tokenizer) for name in _trained_tasks(config)}
    start = TrialInputs(encoder.architecture, encoder.weights, tokens, plan.heads, encoder.lm_head)
    buffers = refitting.train(start, plan.worker, observer, of_phase)
    fitted = {name: plan.fitted[name] for name in buffers if name in plan.fitted}
    refit = Refit({name: len(tasks[name].train) for name in config.tasks}, plan.dev_hashes)
    origin = plan.earlier.origin | {"epoch": refitting.last_epoch}
    description = replace(plan.earlier, config=config, origin=origin, refit=refit)
    with tempfile.TemporaryDirectory() as name:
        scratch = Location.of(name)
        files, base = scratch / "encoders" / "own", scratch / "base.safetensors"
        save_tokenizer_and_plugins(files, encoder.tokenizer, plan.plugins)
        if config.lora_rank:
            save_base_weights(base, encoder.weights)

        def export(target: Location) -> None:
            export_model(target, refitting.weights_file, description, files, base, fitted)

        if plan.is_tested and (tested := [name for name in config.tasks if tasks[name].test]):
            export(scratch / "model")
            standing = _test_standing(plan, scratch / "model", tested)
            description = replace(description, refit=replace(refit, standing=standing))
        export(plan.out.root)
    return description


def _trained_tasks(config: TrialConfig) -> list[str]:
    return sorted({name for stage in config.stages for name in stage.tasks})


def _dev_hashes(task_set: TaskSet, tasks: dict[str, Task]) -> list[str]:
    """Where folds have pooled a task's rows, also of the dev rows that it has without folds."""
    splits = [task.dev for task in tasks.values()]
    for name in (name for name, task in tasks.items() if task.is_pooled):
        with suppress(InputError):  # its rows cannot be split, so no sweep has such dev rows
            splits.append(task_set.load([name])[name].dev)
    return [split.fingerprint for split in splits]


def _test_standing(plan: RefitPlan, folder: Location, names: list[str]) -> Standing:
    model, scores, facts = Predictor(folder, str(plan.worker.device)), {}, {}
    for name in names:
        task = plan.tasks[name].task
        assert task.test
        scores[name], facts[name] = model.score(name, task.test), facts_of_test(task)
    return Standing(test_scores=scores, test=facts)


def _worker(request: RefitRequest, workers: Workers, config: TrialConfig) -> Worker:
    """One, which holds no more rows at a time than each of the run's did."""
    size = request.micro_batch_size
    if size is not None and (type(size) is not int or size < 1):
        raise InputError("the micro-batch size is a whole number from 1.")
    size = size or workers.micro_batch_size
    if size is None and workers.per_trial > 1:
        size = -(-max(draw.batch_size for draw in config.draws.values()) // workers.per_trial)
    device = choose_device(request.device or ("cpu" if workers.gpus == 0 else None))
    if device.type == "cuda":
        device = torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)
    execution = Execution(
        micro_batch_size=size,
        activation_checkpointing=workers.activation_checkpointing,
        checkpoint_every=workers.checkpoint_every,
        compile=bool(workers.compile),
    )
    return Worker(device, execution)
