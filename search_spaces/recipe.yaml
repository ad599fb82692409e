# What the best course projects add to plain fine-tuning, each against one base, on BERT-Tiny.
#
#   mtsweep sweep recipe --tasks cs224n --data-dir DIR
tasks: sample

trial:
  encoder: google/bert_uncased_L-2_H-128_A-2   # BERT-Tiny
  epochs: 1
  steps_per_epoch: 800
  lr: 3e-4
  per_task:
    sst: {batch_size: 10}
    para: {batch_size: 16, weight: 2}
    sts: {batch_size: 8, weight: 2}

search: {folds: 5, max_seeds: 2}
ablation:
  carry: never
  steps:
    pooling: {cls: {pooling: cls}}
    rates:
      heads: {head_lr: 1.5e-3}
      layers: {layer_decay: 0.7, lr: 4.5e-4}   # about the same mean rate
    averaging: {average: {averaging: 0.99}}
    sentiment: {ordinal: {per_task.sst.loss: ordinal, per_task.sst.weight: 0.7}}
    pairs: {swapped: {swap_pairs: true}}
    regularisation: {rdrop: {rdrop: 1}}
