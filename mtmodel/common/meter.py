"""How fast a worker gets on with its trial, from the work itself. No torch: messages carry this."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Rate:
    tokens: float = 0.0
    seconds: float = 0.0
    is_warm: bool = False  # the slow first calls are not in it

    @property
    def per_token(self) -> float | None:
        return self.seconds / self.tokens if self.tokens else None


@dataclass(frozen=True)
class Reading:
    """Tokens are those of all the trial's workers."""

    training: Rate = Rate()  # with the encoder not frozen
    scoring: Rate = Rate()
    scored_since_step: float = 0.0  # in tokens
    first_phase: float | None = None  # the share of `pretrain_tasks` that is done, while it trains


class Meter:
    def __init__(self, warm_up_steps: int, warm_up_scorings: int = 1) -> None:
        self._training, self._scoring = _Timer(warm_up_steps), _Timer(warm_up_scorings)
        self._scored_since_step = 0.0
        self.first_phase: float | None = None

    def stepped(self, tokens: float, seconds: float) -> None:
        """A step with the encoder frozen has no tokens."""
        self._scored_since_step = 0.0
        if tokens:
            self._training.add(tokens, seconds)

    @contextmanager
    def scoring(self, tokens: float) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._scoring.add(tokens, time.perf_counter() - started)
        self._scored_since_step += tokens

    def read(self) -> Reading:
        rates = self._training.rate, self._scoring.rate
        return Reading(*rates, self._scored_since_step, self.first_phase)


class _Timer:
    def __init__(self, warm_up_calls: int) -> None:
        self._calls_to_warm_up = warm_up_calls
        self.rate = Rate()

    def add(self, tokens: float, seconds: float) -> None:
        kept = self.rate if self._calls_to_warm_up else Rate()
        self._calls_to_warm_up -= 1
        self.rate = Rate(kept.tokens + tokens, kept.seconds + seconds, self._calls_to_warm_up < 0)
