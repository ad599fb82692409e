"""How a trial is computed. It changes only rounding and random draws, so it is in no trial's id."""

from dataclasses import dataclass, field
from typing import Any, Literal

Strategy = Literal["ddp", "zero1", "zero2", "zero3"]


@dataclass(frozen=True)
class Execution:
    strategy: Strategy = "ddp"
    micro_batch_size: int | None = None
    activation_checkpointing: bool = False
    deepspeed: dict[str, Any] = field(default_factory=dict)
    checkpoint_every: float = 600.0  # seconds, within an epoch
    compile: bool = False

    @property
    def zero_stage(self) -> int | None:
        return None if self.strategy == "ddp" else int(self.strategy[-1])

    @property
    def has_task_gradients(self) -> bool:
        """ZeRO-3 shards the weights, so no worker can hold one task's whole gradient."""
        return self.zero_stage != 3
