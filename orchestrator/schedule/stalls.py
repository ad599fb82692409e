"""Notices a trial that has stopped making progress, and which of its workers is to blame."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.spec.durations import duration


@dataclass(frozen=True)
class _LastProgress:
    pulses: dict[int, int]  # by rank
    since: float


class StallWatch:
    """The clock starts at a trial's first heartbeat: waiting for machines has no time limit."""

    def __init__(self, timeout: float, workers: int) -> None:
        self._timeout, self._workers = timeout, workers
        self._seen: dict[str, _LastProgress] = {}

    def note(self, trial_id: str, pulses: Mapping[int, int], now: float) -> None:
        if trial_id not in self._seen or self._seen[trial_id].pulses != pulses:
            self._seen[trial_id] = _LastProgress(dict(pulses), now)

    def forget(self, trial_id: str) -> None:
        self._seen.pop(trial_id, None)

    def stalled(self, now: float) -> dict[str, str]:
        """Each stalled trial's cause."""
        return {
            trial_id: f"timed out: {self._slowest(seen)} made no progress for "
            f"{duration(self._timeout)} (workers.timeout)"
            for trial_id, seen in self._seen.items()
            if now - seen.since > self._timeout
        }

    def _slowest(self, seen: _LastProgress) -> str:
        """The ranks with the fewest pulses. The others are waiting for them in a collective."""
        pulses = [seen.pulses.get(rank, -1) for rank in range(self._workers)]
        behind = [str(rank) for rank, count in enumerate(pulses) if count == min(pulses)]
        return f"rank {' and '.join(behind)}" if self._workers > 1 else "its worker"
