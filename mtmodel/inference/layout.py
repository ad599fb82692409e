"""The files of an exported model. Importing this does not import torch."""

SETTINGS_FILE = "settings.json"
ENCODER_FILE = "model.safetensors"  # in transformers' names
HEADS_FILE = "heads.safetensors"
