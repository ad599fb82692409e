# AdamW, Yogi and SGD, each at the best of three rates around its own.
#
#   mtsweep sweep fair-optimizers
#   mtsweep sweep fair-optimizers --tasks cs224n --data-dir DIR
tasks: sample

trial:
  encoder: google/bert_uncased_L-2_H-128_A-2   # BERT-Tiny
  epochs: 2
  steps_per_epoch: 200
  lr: 3e-4

ablation:
  tune: {lr: {times: [0.3, 1, 3]}}
  steps:
    optimizer:
      yogi: {optimizer: yogi, lr: 2e-3}
      sgd: {optimizer: sgd, lr: 0.1}
