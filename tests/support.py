"""Small stand-ins that many tests share."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from mtmodel.common.storage import Location
from mtmodel.common.transfer import to_device
from mtmodel.config.resolution import resolve
from mtmodel.distributed import Worker
from mtmodel.nn.encoders.packing import Packing
from mtmodel.nn.encoders.pretrained import load_pretrained
from mtmodel.tasks.task import tokenise
from mtmodel.training.checkpoints import Checkpoints
from mtmodel.training.loop import Training, TrialInputs
from mtmodel.training.pretraining import start_pretrained
from orchestrator.spec import shipped
from orchestrator.spec.task_set import read_task_set
from orchestrator.spec.trial_keys import to_settings

REPOSITORY = Path(__file__).parents[1]
FAULTS = REPOSITORY / "tests/faults.py"
GPU = torch.device("cuda:0")
TINY = "google/bert_uncased_L-2_H-128_A-2"
CPU = torch.device("cpu")
NO_DROPOUT = {"dropout": 0.0, "encoder_dropout": 0.0}
# No size is a multiple of a batch size or of a worker count.
ROWS = {"sst": (67, 41), "para": (43, 29), "sts": (31, 23)}


def write_tasks(folder):
    """The first rows of the sample, as a task set of its own."""
    (folder / "sample").mkdir(parents=True)
    for task, sizes in ROWS.items():
        for split, size in zip(("train", "dev"), sizes, strict=True):
            name = f"sample/{task}-{split}.tsv"
            lines = (shipped.TASK_SETS / name).read_text().splitlines(keepends=True)
            (folder / name).write_text("".join(lines[: size + 1]))
    (folder / "small.yaml").write_text((shipped.TASK_SETS / "sample.yaml").read_text())
    return folder / "small.yaml"


def write_bert(folder, task_folder, seed=0):
    """A random BERT of two narrow layers, with a vocabulary of the tasks' own words."""
    from transformers import BertConfig, BertModel

    text = " ".join(path.read_text() for path in sorted(task_folder.rglob("*.tsv"))).lower()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({*re.findall(r"\w+|\S", text)})]
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=128,
    )
    torch.manual_seed(seed)
    model = BertModel(config)
    with torch.no_grad():  # fresh norms and biases are all alike, and would hide a mix-up
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")
    return folder


def write_foreign(folder, task_folder, model_type):
    """A small random encoder of another family, with a tokenizer that frames as RoBERTa's does."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
    from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=["<s>", "<pad>", "</s>"], show_progress=False
    )
    backend.train([str(path) for path in sorted(task_folder.rglob("*.tsv"))], trainer)
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>").save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes["hidden_dim" if model_type == "distilbert" else "intermediate_size"] = 32
    if model_type == "deberta-v2":
        sizes |= {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
    if model_type == "squeezebert":
        sizes["embedding_size"] = 16
    if model_type == "electra":
        sizes["embedding_size"] = 8
    if "roberta" in model_type or model_type == "data2vec-text":
        sizes["type_vocab_size"] = 1
    ids = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    ids |= {"cls_token_id": 0, "sep_token_id": 2} if model_type == "modernbert" else {}
    config = AutoConfig.for_model(
        model_type, vocab_size=610, max_position_embeddings=130, **sizes, **ids
    )
    torch.manual_seed(0)
    model = AutoModel.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return folder


def pack(sequences):
    """As the plain CPU path does."""
    return to_device(Packing(max_length=128).pack([sequences])[0], CPU)


def outputs_for(model, texts):
    """Each task's outputs, from one pass over all their sequences."""
    pooled = model(to_device(model.encoder_inputs([texts])[0], model.device))
    return {task: model.head_of[task](vectors) for task, vectors in pooled.items()}


class Recorder:
    def __init__(self, stop_after=None):
        self.reports, self.stop_after = [], stop_after

    def progress(self, epochs_done):
        pass

    def epoch_ended(self, report):
        self.reports.append(report)
        return report.epoch != self.stop_after


class Lab:
    """Trains single trials, without Ray."""

    def __init__(self, task_file, encoder, scratch):
        task_set = read_task_set(task_file, None)
        self.tasks = task_set.load(task_set.specs)
        self.encoder = load_pretrained(str(encoder))
        tokens = {name: tokenise(task, self.encoder.tokenizer) for name, task in self.tasks.items()}
        architecture, weights, lm_head = (
            vars(self.encoder)[key] for key in ("architecture", "weights", "lm_head")
        )
        self.trial_inputs = TrialInputs(architecture, weights, tokens, lm_head=lm_head)
        self._folders = (Location.of(scratch / str(number)) for number in itertools.count())

    def config(self, settings):
        base = {"precision": "fp32", "epochs": 1, "batch_size": 8, "lr": 1e-3}
        return resolve(to_settings(base | settings), self.tasks, self.encoder.architecture, "fp32")

    def training(self, settings, stop_after=None, checkpoints=None, worker=None, store=None):
        checkpoints = checkpoints or Checkpoints(next(self._folders))
        config = self.config(settings)
        return Training(
            config,
            self.trial_inputs,
            worker or Worker(CPU),
            checkpoints,
            Recorder(stop_after),
            store,
        )

    def begun(self, settings, **options):
        """A training that is ready for the steps of its last phase."""
        training = self.training(settings, **options)
        training.begin(*training.config.phase_epochs()[-1])
        return training

    def train(self, settings, **options):
        training = self.training(settings, **options)
        if training.config.pretraining:
            start_pretrained(training, self.trial_inputs, Checkpoints(next(self._folders)))
        training.run()
        return training


def weights_of(training):
    return {name: tensor.clone() for name, tensor in learnt(training.model.state_dict()).items()}


def saved_weights(folder):
    files = (Path(folder) / f"{name}.safetensors" for name in ("model", "heads"))
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


def learnt(weights):
    """Without the calibration, which is fitted afterwards and would swamp a small difference."""
    return {name: each for name, each in weights.items() if "calibration." not in name}


def distance(first, second):
    first, second = learnt(first), learnt(second)
    assert first.keys() == second.keys()
    return max((first[name] - second[name]).abs().max().item() for name in first)


def program(name, needs_root=False):
    """Its path. Without it a test is skipped, but never under `.ci/run`."""
    path = shutil.which(name)
    if path is None or (needs_root and os.geteuid() != 0):
        leave = pytest.fail if os.environ.get("MTSWEEP_SKIP_NOTHING") else pytest.skip
        leave(f"this needs {name}" + ", and root" * needs_root)
    return path


def command(*arguments):
    return [sys.executable, "-m", "orchestrator.sweep", *map(str, arguments)]


def clean_environment(**extra):
    """A user's environment: none of Ray's switches, so the product has to set its own."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("RAY_", "GLOO"))}
    return kept | extra


def run_sweep(*arguments, cwd, env=None, timeout=420):
    return subprocess.run(
        command(*arguments),
        cwd=cwd,
        env=env or clean_environment(),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
