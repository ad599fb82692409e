"""Masked language modelling. A target is the word that scoring hides in its row."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mtmodel.nn.labels import Labels
from mtmodel.tables.cells import LabelCells
from mtmodel.tables.formats import PLAIN_COLUMN
from mtmodel.tables.table import Table
from mtmodel.tasks.examples import Examples
from mtmodel.tasks.keys import TaskKeys
from mtmodel.tasks.kind import KINDS, Kind, Prediction, Predictions, Reader
from mtmodel.tasks.masking import (
    LONGEST_WORD,
    MaskedSplit,
    MaskedTexts,
    hidden_word,
    mask_id_of,
    with_hidden_words,
)
from mtmodel.tasks.metrics import Metric, share_of
from mtmodel.tasks.tokens import TokenSplit, token_column

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedTokenizerFast

    from mtmodel.nn.heads import Head
    from mtmodel.nn.losses import Loss
    from mtmodel.nn.pairs import Pair

_WORDS = f"U{LONGEST_WORD}"
_MASK = re.compile(r"\[MASK\]|<mask>")


class Mlm(Kind):
    metrics: ClassVar[Mapping[str, Metric]] = {"accuracy": share_of(np.equal)}
    label_columns = range(1)
    texts = range(1, 2)
    layout = "lines"
    ignores = ("pooling", "head_layers", "dropout")
    is_auxiliary = True

    def default_keys(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"text": PLAIN_COLUMN}

    def read_labels(self, spec: TaskKeys, table: Table) -> LabelCells:
        texts = table.joined(spec.text[0])
        return LabelCells.of(table, [(text[slice(*hidden_word(text))].lower(),) for text in texts])

    def find_labels(self, spec: TaskKeys, train: LabelCells) -> Labels:
        return Labels(is_vocabulary=True)

    def targets(
        self, spec: TaskKeys, labels: Labels, cells: LabelCells, groups: np.ndarray
    ) -> tuple[np.ndarray, Counter[str]]:
        return np.array([cell[0] for cell in cells.cells if cell], _WORDS), Counter()

    def why_unscorable(self, targets: np.ndarray) -> str | None:
        return None

    def tokenise(
        self, texts: list[list[str]], tokenizer: "PreTrainedTokenizerFast", targets: np.ndarray
    ) -> TokenSplit:
        return MaskedSplit.of(texts[0], *with_hidden_words(texts[0], tokenizer), targets, tokenizer)

    def head(self) -> type["Head"]:
        from mtmodel.nn.masked_lm import MaskedLmHead

        return MaskedLmHead

    def default_loss(self, labels: Labels, is_similarity: bool) -> str:
        return "mlm"

    def conflicts(self, loss: "Loss", pair: type["Pair"]) -> dict[str, str | None]:
        from mtmodel.nn.masked_lm import MaskedLm

        return {"loss": None if isinstance(loss, MaskedLm) else "it predicts tokens; use mlm"}

    def examples(self, loss: "Loss") -> type[Examples]:
        return MaskedTexts

    def decode(self, loss: "Loss", outputs: "Tensor", split: TokenSplit) -> Predictions:
        """A word is right if all its tokens are, however the tokenizer spells them."""
        assert isinstance(split, MaskedSplit)
        ids, ends = outputs[:, 0].long().numpy(), split.output_counts.cumsum()[:-1]
        is_wrong = ids != split.columns[0].ids[split.is_read]
        words = np.array(["".join(own).lower() for own in _spelt(ids, split)], _WORDS)
        is_right = np.add.reduceat(is_wrong, np.append(0, ends)) == 0
        wrong = np.where(words == split.targets, "", words)  # it differs in case or accents
        return Predictions(np.where(is_right, split.targets, wrong))

    def predict(self, given: Sequence[Sequence[Any]], reader: Reader) -> list[Prediction]:
        """The likeliest token for each mask that is written out in a text."""
        tokenizer = reader.tokenizer
        mask_id = mask_id_of(tokenizer)
        texts = [_MASK.sub(tokenizer.mask_token, each) for each in given[0]]
        column = token_column(texts, tokenizer)
        split = MaskedSplit.of(
            texts, column, column.ids == mask_id, np.zeros(len(texts)), tokenizer
        )
        ids = reader.outputs(split)[:, 0].long().numpy()
        return [Prediction(own, {}) for own in _spelt(ids, split)]

    def spell(self, classes: Sequence[str], values: np.ndarray) -> list[Any]:
        return list(values.tolist())

    def as_cell(self, label: Any, separator: str | None) -> object:
        return " ".join(label)

    def error_sizes(self, predictions: Predictions, targets: np.ndarray) -> np.ndarray:
        return np.asarray(predictions.values != targets, float)


def _spelt(ids: np.ndarray, split: MaskedSplit) -> list[list[str]]:
    """Each row's predicted tokens. A word table may have rows that no token has."""
    pieces = [split.pieces[at] if at < len(split.pieces) else "" for at in ids.tolist()]
    ends = split.output_counts.cumsum().tolist()
    return [pieces[start:end] for start, end in zip([0, *ends], ends, strict=False)]


KINDS.register("mlm")(Mlm())
