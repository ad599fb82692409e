# "MT-DNN (Base)" of "Beyond BERT" (Kutirakulam, Majid and Peng). docs/papers.md has our reading.
#
#   mtsweep sweep beyond-bert-base --data-dir DIR
tasks: cs224n
search: {patience: 0}   # the paper trains every epoch

trial:
  encoder: google-bert/bert-base-uncased
  seed: 11711
  frozen_epochs: 10   # the paper's "pre-training"
  frozen_lr: 1e-3
  epochs: 10
  lr: 1e-5
  dropout: 0.3
  sampling: proportional
  optimizer: adamw
  norm: post
  pooling: pooler   # the course's "CLS": that token through BERT's tanh layer
  head_layers: 1
  pair: concat
  per_task.para.loss: mse
  per_task.sts.loss: mse
  # The paper is silent on these, so they are our choice.
  batch_size: 8
  head_activation: relu
  encoder_dropout: 0.1
  schedule: constant
  warmup: 0
  weight_decay: 0
  clip: null
  max_length: 512
