"""The encoders that a starter chooses among. Their shapes are here so that `init` needs no hub."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Candidate:
    name: str
    layers: int
    width: int
    words: int
    lr: float
    has_lm_head: bool = True

    @property
    def parameters(self) -> int:
        return (12 * self.layers * self.width + self.words) * self.width

    @property
    def size(self) -> int:
        """In bytes."""
        return 4 * self.parameters


# Each from the smallest to the largest. All have 512 positions.
ENGLISH = (
    Candidate("google/bert_uncased_L-2_H-128_A-2", 2, 128, 30_522, 4e-4),
    Candidate("sentence-transformers/all-MiniLM-L6-v2", 6, 384, 30_522, 1e-4, has_lm_head=False),
    Candidate("distilbert/distilroberta-base", 6, 768, 50_265, 4e-5),
    Candidate("FacebookAI/roberta-base", 12, 768, 50_265, 3e-5),
    Candidate("FacebookAI/roberta-large", 24, 1024, 50_265, 1e-5),
)
MULTILINGUAL = (
    Candidate(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        12,
        384,
        250_037,
        6e-5,
        has_lm_head=False,
    ),
    Candidate("FacebookAI/xlm-roberta-base", 12, 768, 250_002, 2e-5),
)


def candidates(is_english: bool, needs_lm_head: bool) -> list[Candidate]:
    """The smallest is always among them, as it may be all that there is time for."""
    smallest, *larger = ENGLISH if is_english else MULTILINGUAL
    return [smallest, *(each for each in larger if each.has_lm_head or not needs_lm_head)]
