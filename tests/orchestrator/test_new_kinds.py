"""Three toy task kinds, each one class, through a whole sweep: the interface has room for them."""

from collections import Counter
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
from offline import OfflineSweep

import mtsweep
from mtmodel.nn.heads import Head
from mtmodel.nn.labels import Labels
from mtmodel.nn.losses import CrossEntropy
from mtmodel.nn.pooling import Pooling
from mtmodel.nn.sequences import Sequences
from mtmodel.tables.cells import LabelCells
from mtmodel.tasks.kind import Kind, Predictions
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.kinds.regression import Regression
from mtmodel.tasks.metrics import Metric, by_block, ratio

LENGTH, NO_TARGET = 8, -1


class EachToken(Pooling):
    def forward(self, hidden, lengths, encoder):
        places = (lengths.cumsum(0) - lengths)[:, None] + torch.arange(LENGTH)
        return hidden[places.clamp(max=len(hidden) - 1)]


class TokenLoss(CrossEntropy):
    def __call__(self, outputs, targets):
        losses = torch.nn.functional.cross_entropy
        return losses(outputs.mT, targets.long(), ignore_index=NO_TARGET, reduction="none").sum(1)


class TokenHead(Head):
    def __init__(self, config, width, variants):
        super().__init__(config, width, variants)
        self.pooling, self.loss = EachToken(width), TokenLoss(config.labels)


def token_hits(found, wanted, blocks, count):
    return by_block([(found == wanted).sum(1), (wanted != NO_TARGET).sum(1)], blocks, count)


class Tagging(Kind):
    """A digit for each word, and every word is one token."""

    metrics: ClassVar = {
        "token_accuracy": Metric(
            token_hits, lambda s: ratio(s[..., 0], s[..., 1]), guess=lambda _: [0] * LENGTH
        )
    }

    def find_labels(self, spec, train):
        return Labels(("0", "1"))

    def targets(self, spec, labels, cells, groups):
        targets = np.full((len(cells.cells), LENGTH), NO_TARGET)
        for row, (tags,) in zip(targets, cells.cells, strict=True):
            row[1 : 1 + len(tags)] = list(map(int, tags))
        return targets, Counter()

    def head(self):
        return TokenHead

    def default_loss(self, labels, is_similarity):
        return "ce"

    def loss_terms(self, targets):
        return int((targets != NO_TARGET).sum())

    def decode(self, loss, outputs):
        return Predictions(outputs.argmax(-1).numpy())

    def spell(self, classes, values):
        return values[:, 1:].tolist()

    def probabilities(self, loss, outputs):
        return [{}] * len(outputs)

    def error_sizes(self, predictions, targets):
        return ((predictions.values != targets) & (targets != NO_TARGET)).sum(1)


def top_hits(found, wanted, blocks, count):
    tops = [
        max(np.flatnonzero(wanted[:, 1] == g), key=found.__getitem__) for g in set(wanted[:, 1])
    ]
    return by_block([wanted[tops, 0], np.ones(len(tops))], blocks[tops], count)


class RankingHead(Head):
    def __init__(self, config, width, variants):
        super().__init__(config, width, variants)
        pointwise = self.loss.weighted
        self.loss.weighted = lambda outputs, targets: pointwise(outputs, targets[:, 0])


class Ranking(Regression):
    metrics: ClassVar = {
        "top_hit": Metric(top_hits, lambda s: ratio(s[..., 0], s[..., 1]), guess=lambda _: 0.0)
    }

    def targets(self, spec, labels, cells, groups):
        values, unseen = super().targets(spec, labels, cells, groups)
        return np.column_stack([values, np.unique(groups, return_inverse=True)[1]]), unseen

    def head(self):
        return RankingHead

    def spell(self, classes, values):
        return values.reshape(len(values), -1)[:, 0].tolist()

    def error_sizes(self, predictions, targets):
        return np.abs(predictions.values - targets[:, 0])

    def breakdown(self, classes, values, targets, blocks):
        return super().breakdown(classes, values, targets[:, 0], blocks)


class Masking(Tagging):
    """Was the first word masked? It has no label and no score."""

    metrics: ClassVar = {}
    label_columns = range(1)

    def read_labels(self, spec, table):
        return LabelCells.of(table, [("0",)] * len(table.lines))

    def examples(self, inputs, targets, seed):
        ids, targets = inputs.ids.copy(), targets.copy()
        targets[:, 1] = np.arange(len(targets)) % 2
        ids[inputs.starts[1::2] + 1] = 4
        return Sequences(ids, inputs.segments, inputs.lengths), targets


TASKS = """
tags: {kind: tagging, text: text, label: tags, train: rows.csv, dev: more.csv}
ranks: {kind: ranking, text: text, label: good, group: query, train: rows.csv, dev: more.csv}
masks: {kind: masking, text: text, train: rows.csv, dev: more.csv}
"""


@pytest.fixture
def kinds(sweep_file, monkeypatch):
    for kind in (Tagging, Ranking, Masking):
        monkeypatch.setitem(KINDS, kind.__name__.lower(), kind())
    words, random = np.array(["the", "a", "film", "and", "of"]), np.random.default_rng(0)
    texts = list(
        dict.fromkeys(tuple(random.integers(5, size=random.integers(4, 7))) for _ in range(200))
    )
    for name, own in (("rows.csv", texts[:96]), ("more.csv", texts[96:144])):
        rows = [
            f"{' '.join(words[[*text]])},{''.join(str(int(w == 2)) for w in text)},"
            f"{name}{at // 8},{int(text[0] == 0)}"
            for at, text in enumerate(own)
        ]
        Path(name).write_text("\n".join(["text,tags,query,good", *rows]))
    Path("kinds.yaml").write_text(TASKS)


def test_token_targets_grouped_scores_and_an_unscored_task_train_together(kinds, sweep_file):
    file = sweep_file("tasks: kinds.yaml\ntrial: {epochs: 8, dropout: 0, encoder_dropout: 0}")
    (trial,) = OfflineSweep(file).train(report=True).history.trials.values()
    first, last, run = trial.epochs[0], trial.epochs[-1], mtsweep.load_run("run")
    assert run.winner["scored_on"] == "tags,ranks" and set(last.dev) == {"tags", "ranks"}
    assert run.winner["dev.tags"] > 0.95 and run.winner["dev.ranks"] > 0.6
    assert last.loss["masks"] < first.loss["masks"] / 3 and first.loss["tags"] < 1
    (tagged,) = mtsweep.load_model("run").predict("tags", ["a film and the film"])
    assert tagged.label[:5] == [0, 1, 0, 0, 1]
