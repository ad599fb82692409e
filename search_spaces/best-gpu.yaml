# One BERT-base model for all three tasks, made for one GPU. docs/speed.md has its scores.
#
#   mtsweep sweep best-gpu --data-dir DIR
tasks: cs224n

trial:
  encoder: google-bert/bert-base-uncased
  epochs: 3
  lr: 8e-5
  head_lr: 5e-4
  averaging: 0.997
  swap_pairs: true
  per_task:               # batches nearly in proportion to the files' sizes
    sst: {batch_size: 7, weight: 0.5}
    para: {batch_size: 144, weight: 3}
    sts: {batch_size: 10, weight: 2}
