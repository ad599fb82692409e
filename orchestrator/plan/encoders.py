"""What `trial.encoder` names: a checkpoint, and its heads if it is an exported model."""

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from mtmodel.config.resolved import TrialConfig
from mtmodel.inference.description import Description
from mtmodel.inference.layout import HEADS_FILE, SETTINGS_FILE
from mtmodel.nn.encoders.checkpoint import find_checkpoint, read_json
from mtmodel.nn.encoders.pretrained import Pretrained, read_pretrained, read_tensors
from mtmodel.training.kept_heads import TrainedHeads


def load_encoder(name: str) -> tuple[Pretrained, TrainedHeads | None]:
    checkpoint = find_checkpoint(name)
    files = {file.name: file for file in checkpoint.fetch([SETTINGS_FILE, HEADS_FILE])}
    # Other programs write a settings.json too.
    is_exported = HEADS_FILE in files or (
        files and "encoder_id" in read_json(files[SETTINGS_FILE], dict)
    )
    if not is_exported:
        return read_pretrained(checkpoint, checkpoint.require_config()), None
    if missing := {SETTINGS_FILE, HEADS_FILE} - files.keys():
        raise InputError(
            f"encoder '{name}' is an exported model that lacks {missing.pop()}. Export it again, "
            f"or remove {next(iter(files))} to start with new heads."
        )
    description = Description.read(Location.of(files[SETTINGS_FILE]))
    weights = {key: each.numpy() for key, each in read_tensors([files[HEADS_FILE]]).items()}
    # A pre-norm model has no config.json.
    config = checkpoint.config() or description.encoder.checkpoint_config()
    learnt = tuple(description.refit.dev_hashes) if description.refit else ()
    heads = TrainedHeads(description.config, description.encoder.hidden_size, weights, learnt)
    return read_pretrained(checkpoint, config), heads


def starting_parts(
    config: TrialConfig, encoder: Pretrained, heads: TrainedHeads | None
) -> dict[str, str]:
    """A hash of each part beside the encoder that a trial does not start at random."""
    parts = heads.identity(config) if heads else {}
    if any(task.labels.is_vocabulary for task in config.tasks.values()):
        return parts | {"LM head": encoder.lm_head_fingerprint}
    return parts
