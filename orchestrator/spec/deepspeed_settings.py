"""A user's own DeepSpeed settings: only those for speed, memory and logging are allowed."""

import importlib.util
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.spec.document import Document, explain, read_document
from orchestrator.spec.options import Workers

_PLACE = "workers.deepspeed"
_PASSED = (
    "zero_optimization",
    "aio",
    "comms_logger",
    "csv_monitor",
    "dump_state",
    "flops_profiler",
    "memory_breakdown",
    "steps_per_print",
    "tensorboard",
    "wall_clock_breakdown",
)
_DECIDED_BY = {
    "train_batch_size": "trial.batch_size",
    "train_micro_batch_size_per_gpu": "workers.micro_batch_size",
    "gradient_accumulation_steps": "workers.micro_batch_size",
    "gradient_clipping": "trial.clip",
    "optimizer": "trial.optimizer",
    "scheduler": "trial.schedule",
    "activation_checkpointing": "workers.activation_checkpointing",
    **dict.fromkeys(
        ("fp16", "bf16", "amp", "torch_autocast", "communication_data_type", "data_types"),
        "trial.precision",
    ),
}
# With any other value, ZeRO would round or delay gradients, or miss a divergence.
_EXACT_ZERO = {
    "zero_quantized_weights": False,
    "zero_quantized_nontrainable_weights": False,
    "zero_quantized_gradients": False,
    "zenflow": None,
    "reflow": None,
    "compute_grad_norm": True,
    "ignore_unused_parameters": True,
}


def deepspeed_settings(document: Document, workers: Workers, beside: Path) -> dict[str, Any]:
    if workers.strategy == "ddp":
        if workers.deepspeed:
            document.complain(_PLACE, "has no effect under ddp. Set workers.strategy: zero2.")
        return {}
    if importlib.util.find_spec("deepspeed") is None:
        document.complain("workers.strategy", "needs DeepSpeed. Install mtsweep's deepspeed extra.")
        return {}
    given = workers.deepspeed or {}
    if isinstance(given, str):
        file = read_document(beside / Path(given).expanduser())
        document.origins |= {f"{_PLACE}.{key}": where for key, where in file.origins.items()}
        given = file.data
    settings = {}
    for key, value in _without_auto(given).items():
        if key in _DECIDED_BY:
            if not _is_switched_off(value):
                document.complain(f"{_PLACE}.{key}", f"{_DECIDED_BY[key]} decides this. Remove it.")
        elif document.is_known(f"{_PLACE}.{key}", key, _PASSED):
            settings[key] = value
    if "zero_optimization" in settings:
        _check_zero(document, settings["zero_optimization"], workers.strategy)
    return settings


def _without_auto(settings: dict[str, Any]) -> dict[str, Any]:
    """Files written for transformers say "auto" where the trainer is to decide."""
    return {
        key: _without_auto(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if value != "auto"
    }


def _is_switched_off(value: Any) -> bool:
    """An empty section, or one such as `fp16` that is not switched on."""
    if not isinstance(value, dict):
        return False
    return (
        not value
        or value.get("enabled") is False
        or ("loss_scale" in value and "enabled" not in value)
    )


def _check_zero(document: Document, raw: Any, strategy: str) -> None:
    from mtmodel.distributed.zero import ZeroSettings

    place = f"{_PLACE}.zero_optimization"
    given = document.mapping(place, raw)
    fields = ZeroSettings.model_fields
    names = [*fields, *(field.alias for field in fields.values() if field.alias)]
    stage = int(strategy[-1])
    for key, value in given.items():
        document.is_known(f"{place}.{key}", key, names)
        if key == "stage" and value != stage:
            document.complain(f"{place}.stage", f"contradicts workers.strategy: {strategy}.")
        if key in _EXACT_ZERO and value != _EXACT_ZERO[key]:
            document.complain(f"{place}.{key}", "would change what a trial computes. Remove it.")
    try:
        ZeroSettings(**{key: given[key] for key in given if key in names} | {"stage": stage})
    except ValidationError as error:
        for name, message in explain(error):
            document.complain(f"{place}.{name}", message)
