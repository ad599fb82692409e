# One BERT-base model for all three tasks, made for two CPU cores with bf16. docs/speed.md has its
# scores, and mix.yaml tries its choices on BERT-Tiny.
#
#   mtsweep sweep best --data-dir DIR
tasks: cs224n

trial:
  encoder: google-bert/bert-base-uncased
  epochs: 1               # 2,891 steps; one pass over Quora's dev file takes minutes
  lr: 8e-5
  head_lr: 5e-4
  frozen_layers: 4        # more than a quarter more examples in the same time
  encoder_dropout: 0
  per_task:               # Quora is seen less than once, and the small tasks two to four times
    sst: {batch_size: 6, weight: 0.5}
    para: {batch_size: 40, weight: 3, swap_pairs: true}
    sts: {batch_size: 8, weight: 2, swap_pairs: true}
