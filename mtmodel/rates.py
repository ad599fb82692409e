"""Which parameters a phase trains, and at what multiple of its learning rate."""

from mtmodel.config import Phase
from mtmodel.encoder.base import depths
from mtmodel.objective import Objective


def rate_multiples(objective: Objective, phase: Phase) -> dict[str, float]:
    """By name. A parameter that is missing is frozen."""
    of_heads = (phase.head_lr or phase.lr) / phase.lr
    prefix, layers = "model.encoder.", objective.model.shape.layers
    multiples = {
        name: of_heads for name, _ in objective.named_parameters() if not name.startswith(prefix)
    }
    if not phase.is_frozen:
        for name, depth in depths(objective.model.encoder, layers).items():
            if not phase.frozen_layers or depth > phase.frozen_layers:
                multiples[prefix + name] = phase.layer_decay ** (layers - depth)
    return multiples
