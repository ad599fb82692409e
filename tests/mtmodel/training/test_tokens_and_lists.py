"""Tagging, masked LM and ranking compute what transformers and plain formulas do."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from every_kind import VOCABULARY, write_masked_lm
from replay import gpu_kernels
from support import CPU, NO_DROPOUT, Lab, distance, weights_of, write_foreign
from torch.nn import functional
from transformers import AutoModel, AutoModelForMaskedLM, BertForTokenClassification

from mtmodel.common.errors import ImpossibleSettings, InputError
from mtmodel.common.transfer import shape_of
from mtmodel.config.execution import Execution
from mtmodel.distributed import Worker
from mtmodel.nn.encoders.pretrained import load_pretrained
from mtmodel.tables.words import words_of
from mtmodel.tasks.task import tokenise
from mtmodel.tasks.words import word_tokens
from mtmodel.training.batches import examples_of
from mtmodel.training.scoring import outputs_of

# After one plain step at a rate of 1, a weight has moved by its gradient.
GRADIENT = {"optimizer": "sgd", "lr": 1.0, "weight_decay": 0.0, "clip": None, "warmup": 0.0}
GRADIENT |= {"steps_per_epoch": 1, **NO_DROPOUT}
MASK = VOCABULARY.index("[MASK]")
FAMILIES = {
    "bert": {"hidden_act": "relu"},
    "roberta": {},
    "distilbert": {},
    "electra": {"embedding_size": 8},
    "albert": {"embedding_size": 8},
    "mpnet": {},
    "deberta-v2": {},
    "modernbert": {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3},
}


def assert_same_step(training, theirs, loss):
    loss.backward()
    table = theirs.get_input_embeddings().weight
    training.run()
    assert [*training.observer.reports[0].loss.values()] == pytest.approx([loss.item()], abs=1e-5)
    assert (training.model.encoder.word_table().weight - (table - table.grad)).abs().max() < 1e-5
    assert table.grad.abs().max() > 1e-3


def padded(values, sequences, filler):
    parts = torch.tensor(values).long().split(sequences.lengths.tolist())
    return torch.nn.utils.rnn.pad_sequence(parts, batch_first=True, padding_value=filler)


def first_step(training, task):
    numbers = training.sampler.rows(0)[task]
    examples = examples_of(training.config, task, training.tokens[task].train)
    return examples.rows[numbers], *examples.draw(0, numbers).part(np.arange(len(numbers)))


def test_a_tagging_step_equals_transformers_token_classification(kinds_lab, masked_lm):
    training, task = (
        kinds_lab.training(GRADIENT | {"train_tasks": ["names"]}),
        kinds_lab.tasks["names"],
    )
    rows, classes = training.sampler.rows(0)["names"], task.labels.classes
    theirs = BertForTokenClassification.from_pretrained(masked_lm, num_labels=len(classes)).eval()
    theirs.classifier.load_state_dict(training.model.head_of["names"].layers[-1].state_dict())
    words = [words_of(task.train.texts[0][row]) for row in rows]
    batch = copy.deepcopy(kinds_lab.encoder.tokenizer)(
        words, is_split_into_words=True, padding=True, return_tensors="pt"
    )
    labels = torch.full_like(batch["input_ids"], -100)
    for row, tags in enumerate(task.kind.spell(classes, task.train.targets[rows])):
        for word, tag in enumerate(tags):
            labels[row, batch.word_to_tokens(row, word).start] = classes.index(tag)
    assert_same_step(training, theirs, theirs(**batch, labels=labels).loss)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_masked_lm_step_equals_that_of_the_checkpoints_own_model(kinds_file, tmp_path, family):
    folder = write_masked_lm(tmp_path / "lm", family, **FAMILIES[family])
    training = Lab(kinds_file, folder, tmp_path).training(GRADIENT | {"train_tasks": ["text"]})
    _, inputs, targets = first_step(training, "text")
    labels = np.full(len(inputs.ids), -100)
    labels[inputs.is_read] = targets
    theirs = AutoModelForMaskedLM.from_pretrained(folder).eval()
    given = (
        padded(inputs.ids, inputs, theirs.config.pad_token_id),
        padded(inputs.ids >= 0, inputs, 0),
    )
    loss = theirs(
        input_ids=given[0], attention_mask=given[1], labels=padded(labels, inputs, -100)
    ).loss
    assert_same_step(training, theirs, loss)


def test_an_untied_lm_head_is_not_taken_for_a_tied_one(tmp_path):
    assert not load_pretrained(str(write_masked_lm(tmp_path, tie_word_embeddings=False))).lm_head


def test_a_tokenizer_without_a_mask_is_refused(kinds_lab, roberta_lab):
    with pytest.raises(InputError, match="needs a mask token"):
        tokenise(kinds_lab.tasks["text"], roberta_lab.encoder.tokenizer)


@pytest.mark.parametrize("share", [0.15, 0.4])
def test_masks_are_berts_and_new_in_each_step(kinds_lab, share):
    config, split = (
        kinds_lab.config({"mlm.mask_share": share}),
        kinds_lab.trial_inputs.tokens["text"].dev,
    )
    examples, numbers = examples_of(config, "text", split), np.arange(2000) % len(split)
    (inputs, targets), (later, _) = (
        examples.draw(step, numbers).part(np.arange(2000)) for step in (0, 1)
    )
    shown = inputs.ids[inputs.is_read]
    assert len(targets) / split.row_lengths[numbers].sum() == pytest.approx(share, abs=0.01)
    assert [(shown == MASK).mean(), (shown == targets).mean()] == pytest.approx(
        [0.8, 0.1], abs=0.02
    )
    assert targets.min() > MASK and (inputs.ids[~inputs.is_read] != MASK).all()
    assert (inputs.is_read != later.is_read).mean() > share


def test_a_long_text_is_trained_on_to_its_end(kinds_lab):
    kind, words = kinds_lab.tasks["text"].kind, VOCABULARY[MASK + 14 :]
    split = kind.tokenise([[" ".join(words)]], kinds_lab.encoder.tokenizer, np.zeros(1))
    examples = examples_of(kinds_lab.config({"max_length": 8}), "text", split)
    assert len(examples.rows) == 2  # of 18 tokens
    inputs, targets = examples.draw(0, np.zeros(2000, int)).part(np.arange(2000))
    assert {*inputs.lengths} == {8} and {VOCABULARY[at] for at in targets} == {*words}


def test_scoring_hides_one_whole_word_of_each_text(kinds_lab):
    kind = kinds_lab.tasks["text"].kind
    split = kind.tokenise(
        [["Springfield .", ". carlson\u0301", "\u200d"]], kinds_lab.encoder.tokenizer, np.zeros(3)
    )
    inputs = split.sequences(np.arange(3), False, 128)
    assert " ".join(VOCABULARY[at] for at in inputs.ids) == (
        "[CLS] [MASK] [MASK] . [SEP] [CLS] . [MASK] [MASK] [SEP] [CLS] [MASK] [SEP]"
    )
    split = dataclasses.replace(split, targets=np.array(["springfield", "carlson", "\u200d"]))
    guesses = [VOCABULARY.index(each) for each in ("spring", "##field", "carl", "##field", "bo")]
    found = kind.decode(None, torch.tensor(guesses)[:, None], split).values
    assert found.tolist() == ["springfield", "carlfield", "bo"]


def test_words_get_the_tokens_that_they_have_in_running_text(task_file, tmp_path):
    tokenizer = load_pretrained(str(write_foreign(tmp_path, task_file.parent, "roberta"))).tokenizer
    column, is_first = word_tokens([["the", "unforgettable", "film"]], tokenizer)
    assert (
        column.ids.tolist()
        == tokenizer(" the unforgettable film", add_special_tokens=False).input_ids
    )
    assert is_first.sum() == 3 < len(is_first)


def test_every_word_is_read_once_past_max_length_and_without_tokens_too(kinds_lab):
    words = ["\u200d", *["springfield", "anna", ""] * 9, "x" * 300, "." * 20, "rome"]
    kind, tokenizer = kinds_lab.tasks["names"].kind, kinds_lab.encoder.tokenizer
    split = kind.tokenise([["bo", " ".join(words), "bo"]], tokenizer, np.zeros(3))
    inputs = split.sequences(np.arange(3), False, 8)
    read = [VOCABULARY[at] for at in inputs.ids[inputs.is_read]]
    assert read == ["bo", "[UNK]", *["spring", "anna", "[UNK]"] * 9, "[UNK]", ".", "rome", "bo"]
    assert inputs.lengths.max() == 8
    model = kinds_lab.training({"max_length": 8}).model
    outputs = outputs_of(model, "names", split, Worker(CPU))
    alone = outputs_of(model, "names", split.where(np.array([False, True, False])), Worker(CPU))
    assert len(outputs) == len(read) and torch.allclose(outputs[1:-1], alone, atol=1e-6)


def mean_vectors(model, tokenizer, *texts):
    batch = copy.deepcopy(tokenizer)(*texts, padding=True, return_tensors="pt")
    mask = batch["attention_mask"][..., None]
    return (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)


def worse_than(row, split):
    labels, lists = split.targets.T
    return np.flatnonzero((lists == lists[row]) & (labels < labels[row])).tolist()


def test_the_listwise_loss_is_a_softmax_over_a_candidate_and_the_worse_ones(kinds_lab, masked_lm):
    training = kinds_lab.training(
        GRADIENT | {"train_tasks": ["answers"], "per_task.answers.loss": "listwise"}
    )
    split, theirs = kinds_lab.tasks["answers"].train, AutoModel.from_pretrained(masked_lm).eval()
    assert training.config.draws["answers"].rows == split.targets[:, 0].sum()
    layer, losses = kinds_lab.training({}).model.head_of["answers"].layers[-1], []
    for row in first_step(training, "answers")[0]:
        texts = ([column[at] for at in (row, *worse_than(row, split))] for column in split.texts)
        losses.append(
            -layer(mean_vectors(theirs, kinds_lab.encoder.tokenizer, *texts)).log_softmax(0)[0]
        )
    assert_same_step(training, theirs, torch.cat(losses).mean())


def test_in_batch_negatives_leave_out_a_querys_other_right_answers(kinds_lab, masked_lm):
    settings = {
        "train_tasks": ["answers"],
        "pair": "cosine",
        "in_batch.negatives": 9,
        "batch_size": 16,
    }
    training, split = kinds_lab.training(GRADIENT | settings), kinds_lab.tasks["answers"].train
    theirs, rows = (
        AutoModel.from_pretrained(masked_lm).eval(),
        first_step(training, "answers")[0].tolist(),
    )
    others = [at for row in rows for at in worse_than(row, split)]
    queries, answers = (
        functional.normalize(
            mean_vectors(theirs, kinds_lab.encoder.tokenizer, [column[at] for at in own])
        )
        for column, own in zip(split.texts, (rows, rows + others), strict=True)
    )
    lists, scores = split.targets[rows, 1], 20 * queries @ answers.T
    is_right_too = np.pad(
        (lists[:, None] == lists) & ~np.eye(16, dtype=bool), ((0, 0), (0, len(others)))
    )
    assert is_right_too.any()
    scores = scores.masked_fill(torch.from_numpy(is_right_too), -torch.inf)
    assert_same_step(training, theirs, functional.cross_entropy(scores, torch.arange(16)))


@pytest.mark.parametrize("settings", [{"per_task.answers.loss": "listwise"}, {"pair": "cosine"}])
def test_micro_batches_and_a_resume_change_nothing(kinds_lab, settings):
    settings = settings | {
        "optimizer": "sgd",
        "lr": 0.05,
        "max_length": 12,
        "epochs": 2,
        **NO_DROPOUT,
    }
    whole = weights_of(kinds_lab.train(settings))
    in_parts = kinds_lab.train(settings, worker=Worker(CPU, Execution(micro_batch_size=3)))
    assert distance(weights_of(in_parts), whole) < 1e-5
    stopped = kinds_lab.train(settings, stop_after=1)
    resumed = kinds_lab.training(settings, checkpoints=stopped.checkpoints)
    resumed.run(epochs_done=1)
    assert distance(weights_of(resumed), whole) == 0 < distance(weights_of(stopped), whole)


@pytest.mark.parametrize(
    "settings",
    [
        {"frozen_epochs": 1, "per_task.answers.loss": "listwise", "averaging": 0.5},
        {"frozen_epochs": 1, "pair": "cosine", "head_layers": 2, "rdrop": 1.0},
        {"balancing": "pcgrad", "per_task.answers.loss": "mse", "pooling": "cls"},
    ],
)
def test_they_combine_with_other_techniques(kinds_lab, settings):
    first, *_, last = kinds_lab.train(settings | {"epochs": 3, "lr": 1e-2}).observer.reports
    assert all(last.loss[task] < first.loss[task] for task in ("names", "text", "answers"))


def test_windows_add_few_shapes_on_a_gpu(kinds_lab):
    with gpu_kernels():
        training = kinds_lab.begun(
            {"max_length": 10, "epochs": 20, "train_tasks": ["mood", "names"]}
        )
    steps = training.sampler.steps(range(1, 21))
    full = (step for step in steps if len(training.rows_of(step)["names"]) == 8)
    assert (
        len({shape_of(training.trainer.batch(step, training.rows_of(step))) for step in full}) <= 4
    )


def test_keys_that_have_no_effect_change_no_config(kinds_lab):
    base = {"train_tasks": ["names", "text"]}
    idle = {
        "pooling": "pooler",
        "pair": "cosine",
        "per_task.text.head_layers": 3,
        "listwise.scale": 2.0,
    }
    assert kinds_lab.config(base | idle) == kinds_lab.config(base)
    assert kinds_lab.config({"swap_pairs": True}) == kinds_lab.config({})


@pytest.mark.parametrize(
    ("task", "loss", "reason"),
    [
        ("answers", "in_batch", "needs pair: cosine"),
        ("answers", "ce", "use bce or mse"),
        ("mood", "listwise", "for `kind: ranking`"),
        ("names", "mlm", "for `kind: mlm`"),
        ("names", "bce", "use ce"),
        ("text", "ce", "use mlm"),
    ],
)
def test_a_loss_of_another_kind_is_refused(kinds_lab, task, loss, reason):
    with pytest.raises(
        ImpossibleSettings, match=f"task {task} cannot have loss: {loss}: .*{reason}"
    ):
        kinds_lab.config({f"per_task.{task}.loss": loss})
