# One BERT-base model for all three tasks, made for two CPU cores. docs/speed.md has its scores.
#
#   mtsweep sweep best --data-dir DIR
tasks: cs224n

trial:
  encoder: google-bert/bert-base-uncased
  epochs: 1               # one pass over Quora's dev file takes over ten minutes
  steps_per_epoch: 1600
  lr: 7e-5
  head_lr: 5e-4
  frozen_layers: 4        # more than a quarter more examples in the same time
  per_task:
    sst: {batch_size: 10}
    para: {batch_size: 17, weight: 2, swap_pairs: true}
    sts: {batch_size: 7, weight: 2}
