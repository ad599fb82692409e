# The dimensions that "Beyond BERT" (Kutirakulam, Majid and Peng) ablates, searched together.
#
#   mtsweep sweep ablation
#   mtsweep sweep ablation --tasks cs224n --data-dir DIR
#   mtsweep sweep ablation --tasks hub --set search.trials=40
tasks: sample

trial:
  encoder: google/bert_uncased_L-2_H-128_A-2   # BERT-Tiny
  epochs: 4
  steps_per_epoch: 400   # the sample's epochs are shorter than this
  lr: 3e-4               # TPE's first trial has the settings of this section
  per_task:
    sst: {batch_size: 10}
    para: {batch_size: 16, weight: 2}
    sts: {batch_size: 8, weight: 2}

space:
  norm: [post, pre]
  head_layers: [1, 2]
  pooling: [cls, mean]
  per_task.para.pair: [concat, enhanced, cosine, cross]
  per_task.sts.pair: [concat, enhanced, cosine, cross]
  optimizer:             # one rate for all would be unfair to two of them
    adamw: {lr: {low: 5e-5, high: 1e-3, log: true}}
    yogi: {lr: {low: 3e-4, high: 1e-2, log: true}}
    sgd: {lr: {low: 1e-2, high: 5e-1, log: true}}

search: {method: tpe, trials: 16, pruner: asha}
score: mean
