# The single-task minBERT of "Beyond BERT" (Kutirakulam, Majid and Peng), on SST.
#
#   mtsweep sweep beyond-bert-sst --data-dir DIR
extends: beyond-bert-base.yaml

trial:
  train_tasks: [sst]
