# The single-task minBERT of "Beyond BERT" (Kutirakulam, Majid and Peng), on CFIMDB.
# The settings are those of beyond-bert-base.yaml, which names tasks that this set lacks.
#
#   mtsweep sweep beyond-bert-cfimdb --data-dir DIR
tasks: cfimdb
search: {patience: 0}   # the paper trains every epoch

trial:
  encoder: google-bert/bert-base-uncased
  seed: 11711
  frozen_epochs: 10
  frozen_lr: 1e-3
  epochs: 10
  lr: 1e-5
  dropout: 0.3
  pooling: pooler   # the course's "CLS": that token through BERT's tanh layer
  per_task.cfimdb.loss: ce
  batch_size: 8
  schedule: constant
  warmup: 0
  weight_decay: 0
  clip: null
  max_length: 512
