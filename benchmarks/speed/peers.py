"""transformers' Trainer and sentence-transformers' trainer as contenders."""

import sys

import numpy as np
import torch
import transformers

from benchmarks.speed.workload import (
    MAX_LENGTH,
    Workload,
    texts_of,
)

# Trainer imports DeepSpeed wherever it is installed, which would add to its start and memory.
sys.modules["deepspeed"] = None


class _Turns(transformers.TrainerCallback):
    def __init__(self, turn_ended):
        self._turn_ended = turn_ended

    def on_epoch_end(self, *arguments, **options):
        self._turn_ended()


def tokenised(tokenizer, split, rows) -> list[dict]:
    encoded = tokenizer(*texts_of(split, rows), truncation=True, max_length=MAX_LENGTH)
    return [
        {key: values[at] for key, values in encoded.items()} | {"label": int(split.targets[row])}
        for at, row in enumerate(rows)
    ]


def classifier(encoder: str):
    transformers.logging.set_verbosity_error()
    return transformers.AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=5)


def _quiet_arguments(workload: Workload) -> dict:
    return {
        "num_train_epochs": workload.turns + 1,
        "use_cpu": workload.device == "cpu",
        "save_strategy": "no",
        "disable_tqdm": True,
    }


def trainer(workload: Workload, turn_ended, at_its_best=False, compiled=False) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload.encoder)
    best = {
        "bf16": workload.precision == "bf16",
        "train_sampling_strategy": "sequential",  # the rows are in their length groups already
        "torch_compile": compiled,
    }
    has_graphs = compiled and workload.device == "cuda"  # so few lengths are best
    best |= {"torch_compile_mode": "reduce-overhead"} if has_graphs else {}
    padding = 16 if has_graphs else None
    transformers.Trainer(
        classifier(workload.encoder),
        transformers.TrainingArguments(
            per_device_train_batch_size=workload.batch_size,
            **_quiet_arguments(workload),
            **best if at_its_best else {},
        ),
        train_dataset=tokenised(tokenizer, workload.tasks("sst")["sst"].train, workload.sst_rows()),
        data_collator=transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=padding),
        callbacks=[_Turns(turn_ended)],
    ).train()


@torch.inference_mode()
def scoring(workload: Workload, turn_ended, from_texts: bool) -> None:
    """Sorted batches of 512, in the precision's own weights."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload.encoder)
    dtype = torch.bfloat16 if workload.precision == "bf16" else torch.float32
    model = classifier(workload.encoder).to(workload.device, dtype).eval()
    columns = texts_of(workload.tasks("para")["para"].dev, workload.scored_rows())
    lengths = [len(ids) for ids in tokenizer(*columns).input_ids]
    order = np.argsort(lengths, kind="stable")
    options = {"padding": True, "truncation": True, "max_length": MAX_LENGTH}

    def batches():
        for rows in np.split(order, range(512, len(order), 512)):
            texts = ([column[row] for row in rows] for column in columns)
            yield tokenizer(*texts, **options, return_tensors="np")

    ready = list(batches())
    for _ in range(workload.turns + 1):
        logits = [
            model(
                **{key: torch.from_numpy(each).to(model.device) for key, each in batch.items()}
            ).logits
            for batch in (batches() if from_texts else ready)
        ]
        torch.cat(logits).cpu()
        turn_ended()


class _SentenceClassification(torch.nn.Module):
    """The library has no loss for the class of a single text."""

    def __init__(self, model, classes):
        super().__init__()
        self.model, self.head = model, torch.nn.Linear(model.get_embedding_dimension(), classes)

    def forward(self, features, labels):
        pooled = self.model(features[0])["sentence_embedding"]
        return torch.nn.functional.cross_entropy(self.head(pooled), labels)


def sentence_transformers(workload: Workload, turn_ended) -> None:
    """A batch of each task, accumulated into one step."""
    import sentence_transformers as library
    from datasets import Dataset
    from sentence_transformers.sentence_transformer import losses

    transformers.logging.set_verbosity_error()
    model = library.SentenceTransformer(workload.encoder, device=workload.device)
    model.max_seq_length, rows, datasets = MAX_LENGTH, workload.three_task_rows(), {}
    for name, task in workload.tasks("sst", "para", "sts").items():
        targets = task.train.targets[rows]
        columns = {f"text{at}": texts for at, texts in enumerate(texts_of(task.train, rows))}
        labels = targets / 5 if name == "sts" else targets.astype(np.int64)
        datasets[name] = Dataset.from_dict(columns | {"label": labels.tolist()})
    width = model.get_embedding_dimension()
    library.SentenceTransformerTrainer(
        model,
        library.SentenceTransformerTrainingArguments(
            per_device_train_batch_size=workload.batch_size // 2,
            gradient_accumulation_steps=len(datasets),
            multi_dataset_batch_sampler="round_robin",
            bf16=workload.precision == "bf16",
            **_quiet_arguments(workload),
        ),
        train_dataset=datasets,
        loss={
            "sst": _SentenceClassification(model, 5),
            "para": losses.SoftmaxLoss(model, width, 2, concatenation_sent_multiplication=True),
            "sts": losses.CosineSimilarityLoss(model),
        },
        callbacks=[_Turns(turn_ended)],
    ).train()
