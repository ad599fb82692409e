# The "Final model" of "Beyond BERT" (Kutirakulam, Majid and Peng).
#
#   mtsweep sweep beyond-bert-final --data-dir DIR
extends: beyond-bert-base.yaml

trial:
  epochs: 20   # "an additional 10 epochs"
  head_layers: 2
  pooling: mean
  per_task.para.pair: cosine
  per_task.sts.pair: enhanced
