"""What a task kind decides. Each kind is one file in kinds/, which imports no torch at its top."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mtmodel.common.registry import Registry
from mtmodel.nn.labels import Labels
from mtmodel.nn.sequences import Sequences
from mtmodel.tables.cells import LabelCells, single_labels
from mtmodel.tables.table import Table
from mtmodel.tasks.breakdown import Breakdown
from mtmodel.tasks.classes import ClassCounts
from mtmodel.tasks.keys import TaskKeys
from mtmodel.tasks.metrics import Metric
from mtmodel.tasks.tokens import TokenSplit, tokenise_texts

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedTokenizerFast

    from mtmodel.nn.heads import Head
    from mtmodel.nn.losses import Loss


@dataclass(frozen=True)
class Predictions:
    values: np.ndarray  # in the form of the kind's targets
    confidence: np.ndarray | None = None  # in the predicted class, in 255ths


class Kind:
    """Targets are an array with one entry for each row; an entry may have any shape."""

    metrics: ClassVar[Mapping[str, Metric]] = {}  # the first is the default; none: not scored
    shown_if_chosen: ClassVar[Sequence[str]] = ()  # metrics that do not suit every such task
    keys: ClassVar[Sequence[str]] = ()  # task keys that other kinds may lack
    label_columns: ClassVar[range] = range(1, 2)  # how many `label` may name

    # From a file to targets

    def read_labels(self, spec: TaskKeys, table: Table) -> LabelCells:
        return single_labels(table, spec.label[0], spec.skip_labels)

    def train_file_keys(self, spec: TaskKeys, train: LabelCells) -> dict[str, Any]:
        """Keys that the train file settles for the task's other files too."""
        return {}

    def find_labels(self, spec: TaskKeys, train: LabelCells) -> Labels:
        raise NotImplementedError

    def with_label_keys(self, spec: TaskKeys, labels: Labels, train: ClassCounts) -> Labels:
        """Applies `class_weights` and `threshold`, which a trial may set anew."""
        return labels

    def targets(
        self, spec: TaskKeys, labels: Labels, cells: LabelCells, groups: np.ndarray
    ) -> tuple[np.ndarray, Counter[str]]:
        """The targets, and a count of the labels that no train row has.

        `groups` has a hash of each row's group, for a metric that scores groups of rows.
        """
        raise NotImplementedError

    def train_remarks(self, spec: TaskKeys, labels: Labels, train: LabelCells) -> list[str]:
        """On train labels that are not learnt as they stand. `check` and the plan show them."""
        return []

    def tokenise(
        self, texts: list[list[str]], tokenizer: "PreTrainedTokenizerFast", targets: np.ndarray
    ) -> TokenSplit:
        """A kind with a label for each word aligns its targets with the tokens here."""
        return tokenise_texts(texts, tokenizer, targets)

    # Training

    def head(self) -> type["Head"]:
        from mtmodel.nn.heads import Head

        return Head

    def default_loss(self, labels: Labels, is_similarity: bool) -> str:
        return "mse" if is_similarity else "bce"

    def examples(
        self, inputs: Sequences, targets: np.ndarray, seed: tuple[int | str, ...]
    ) -> tuple[Sequences, np.ndarray]:
        """What one pass trains on. A kind that masks its inputs does so here."""
        return inputs, targets

    def loss_terms(self, targets: np.ndarray) -> int:
        """The divisor of the loss for a whole step's targets, over all workers."""
        return len(targets)

    # From outputs to what people read

    def decode(self, loss: "Loss", outputs: "Tensor") -> Predictions:
        raise NotImplementedError

    def decode_dev(
        self, loss: "Loss", outputs: "Tensor", metric: str, targets: np.ndarray, blocks: np.ndarray
    ) -> Predictions:
        """At an epoch's end, before its weights are saved. A kind may fit its decisions here."""
        return self.decode(loss, outputs)

    def spell(self, classes: Sequence[str], values: np.ndarray) -> list[Any]:
        """Targets or predictions as the user's labels."""
        raise NotImplementedError

    def probabilities(self, loss: "Loss", outputs: "Tensor") -> list[dict[str, float]]:
        """For each row, by class. They become `predict`'s probability columns."""
        rows = loss.probabilities(outputs).tolist()
        return [dict(zip(loss.labels.classes, row, strict=True)) for row in rows]

    def as_cell(self, label: Any, separator: str | None) -> object:
        """A spelt label as one cell of `predict`'s prediction column."""
        return label

    def summary(self, classes: Sequence[str], targets: np.ndarray) -> dict[str, Any]:
        """The facts about a split's labels that `mtsweep check` shows."""
        return {}

    def error_sizes(self, predictions: Predictions, targets: np.ndarray) -> np.ndarray:
        """For each row, 0 if it is right. The report lists the largest."""
        raise NotImplementedError

    def breakdown(
        self, classes: int, values: np.ndarray, targets: np.ndarray, blocks: np.ndarray
    ) -> Breakdown:
        """For the report and `evaluate`. `classes` counts those that no train row has too."""
        return Breakdown()


KINDS: Registry[Kind] = Registry()
