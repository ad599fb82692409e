# The choices of best.yaml, on BERT-Tiny: long steps that are mostly Quora.
#
#   mtsweep sweep mix --tasks cs224n --data-dir DIR
tasks: sample

trial:
  encoder: google/bert_uncased_L-2_H-128_A-2   # BERT-Tiny
  epochs: 1
  steps_per_epoch: 2000
  lr: 3e-4
  head_lr: 1e-3
  per_task:
    sst: {batch_size: 6, weight: 0.5}
    para: {batch_size: 40, weight: 3, swap_pairs: true}
    sts: {batch_size: 6, weight: 2, swap_pairs: true}

search: {folds: 5, max_seeds: 2}
ablation:
  carry: never
  steps:
    weights: {even: {per_task.sst.weight: 1, per_task.para.weight: 2}}
    sentiment: {ordinal: {per_task.sst.loss: ordinal, per_task.sst.weight: 0.35}}
    dropout: {none: {encoder_dropout: 0}}
