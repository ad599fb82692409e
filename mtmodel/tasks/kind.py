"""What a task kind decides. Each kind is one file in kinds/, which imports no torch at its top."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mtmodel.common.registry import Registry
from mtmodel.nn.labels import Labels
from mtmodel.tables.cells import LabelCells, single_labels
from mtmodel.tables.options import Layout
from mtmodel.tables.table import Table
from mtmodel.tasks.breakdown import Breakdown
from mtmodel.tasks.classes import ClassCounts
from mtmodel.tasks.examples import Examples
from mtmodel.tasks.keys import TaskKeys
from mtmodel.tasks.metrics import Metric, is_constant
from mtmodel.tasks.tokens import TokenSplit, tokenise_texts

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedTokenizerFast

    from mtmodel.nn.heads import Head
    from mtmodel.nn.losses import Loss
    from mtmodel.nn.pairs import Pair


@dataclass(frozen=True)
class Predictions:
    values: np.ndarray  # in the form of the kind's targets
    confidence: np.ndarray | None = None  # in the predicted class, in 255ths
    probabilities: np.ndarray | None = None  # [rows, classes], calibrated


@dataclass(frozen=True)
class Prediction:
    """For one text, as a user gets it."""

    label: str | list[str] | float  # a class, the labels that apply, or a value
    probabilities: dict[str, float]  # by class; empty if there are no classes

    @property
    def details(self) -> dict[str, Any]:
        """What a subclass adds. Each becomes a column of `predict`'s output."""
        return {
            key: own for key, own in vars(self).items() if key not in Prediction.__annotations__
        }


@dataclass(frozen=True)
class Reader:
    """One task of a trained model."""

    tokenizer: "PreTrainedTokenizerFast"
    loss: "Loss"
    outputs: Callable[[TokenSplit], "Tensor"]


class Kind:
    """Targets are an array with one entry for each row; an entry may have any shape."""

    metrics: ClassVar[Mapping[str, Metric]]  # the first is the default
    shown_if_chosen: ClassVar[Sequence[str]] = ()  # metrics that do not suit every such task
    keys: ClassVar[Sequence[str]] = ()  # task keys that other kinds may lack
    label_columns: ClassVar[range] = range(1, 2)  # how many `label` may name
    texts: ClassVar[range] = range(1, 3)  # how many a row may have
    layout: ClassVar[Layout] = "rows"
    ignores: ClassVar[Sequence[str]] = ()  # trial keys that have no effect on it
    scores_groups: ClassVar[bool] = False  # so its test files need their `group` too
    is_auxiliary: ClassVar[bool] = False  # it is in the score only if that names it

    # From a file to targets

    def default_keys(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """For the keys that a task leaves out. The given ones are not yet checked."""
        return {}

    def prepared(self, spec: TaskKeys, table: Table) -> Table:
        """With each text as one string."""
        return table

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

        `groups` has a hash of each row's group and first text, for a metric that scores groups.
        """
        raise NotImplementedError

    def train_remarks(self, spec: TaskKeys, labels: Labels, train: LabelCells) -> list[str]:
        """On train labels that are not learnt as they stand. `check` and the plan show them."""
        return []

    def scoring_remarks(self, targets: np.ndarray) -> list[str]:
        """On rows that no metric counts."""
        return []

    def why_unscorable(self, targets: np.ndarray) -> str | None:
        return "every row has the same label" if is_constant(targets) else None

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

    def conflicts(self, loss: "Loss", pair: type["Pair"]) -> dict[str, str | None]:
        """By trial key, why its value does not suit the task."""
        return {"loss": loss.validation_error()}

    def examples(self, loss: "Loss") -> type[Examples]:
        return Examples

    # From outputs to what people read

    def decode(self, loss: "Loss", outputs: "Tensor", split: TokenSplit) -> Predictions:
        raise NotImplementedError

    def decode_dev(
        self, loss: "Loss", outputs: "Tensor", metric: str, split: TokenSplit, blocks: np.ndarray
    ) -> Predictions:
        """At an epoch's end, before its weights are saved. It may fit thresholds or calibrate."""
        return self.decode(loss, outputs, split)

    def predict(self, given: Sequence[Sequence[Any]], reader: Reader) -> list[Prediction]:
        """For one column of a user's texts, or two. They are stripped, as a file's cells are."""
        split = tokenise_texts([[*map(str.strip, each)] for each in given], reader.tokenizer)
        outputs, loss = reader.outputs(split), reader.loss
        labels = self.spell(loss.labels.classes, self.decode(loss, outputs, split).values)
        return list(map(Prediction, labels, self.probabilities(loss, outputs)))

    def is_constant(self, values: np.ndarray) -> bool:
        return is_constant(values)

    def spell(self, classes: Sequence[str], values: np.ndarray) -> list[Any]:
        """Targets or predictions as the user's labels."""
        raise NotImplementedError

    def probabilities(self, loss: "Loss", outputs: "Tensor") -> list[dict[str, float]]:
        """For each row, by class. They become `predict`'s probability columns."""
        rows = loss.calibrated_probabilities(outputs).tolist()
        return [dict(zip(loss.labels.classes, row, strict=True)) for row in rows]

    def as_cell(self, label: Any, separator: str | None) -> object:
        """A spelt label as one cell of `predict`'s prediction column."""
        return label

    def contrast(self, text: str, label: Any, prediction: Any) -> tuple[Any, Any]:
        """What the report shows of a row's spelt label and its wrong prediction."""
        return label, prediction

    def summary(self, classes: Sequence[str], targets: np.ndarray) -> dict[str, Any]:
        """The facts about a split's labels that `mtsweep check` shows."""
        return {}

    def error_sizes(self, predictions: Predictions, targets: np.ndarray) -> np.ndarray:
        """For each row, 0 if it is right. The report lists the largest."""
        raise NotImplementedError

    def breakdown(
        self, classes: Sequence[str], values: np.ndarray, targets: np.ndarray, blocks: np.ndarray
    ) -> Breakdown:
        """For the report and `evaluate`. `classes` has those that no train row has too."""
        return Breakdown()


KINDS: Registry[Kind] = Registry()
