# Table 2 of "Beyond BERT" (Kutirakulam, Majid and Peng), along the path that the paper took.
#
#   mtsweep sweep beyond-bert-table --data-dir DIR
#   mtsweep sweep beyond-bert-table --data-dir DIR --set ablation.carry=better
extends: beyond-bert-base.yaml

ablation:
  carry: {head: two_layers, pooling: mean, pairs: mixed}
  steps:
    alone:   # the paper's "minBERT" row, read as one model for each task
      sst: {train_tasks: [sst]}
      para: {train_tasks: [para]}
      sts: {train_tasks: [sts]}
    norm:
      pre: {norm: pre}
    head:
      two_layers: {head_layers: 2}
    pooling:
      mean: {pooling: mean}
    pairs:
      enhanced: {pair: enhanced}   # the paper's "Concat"
      cosine: {pair: cosine}
      mixed: {per_task.para.pair: cosine, per_task.sts.pair: enhanced}
    optimizer:   # at AdamW's rate, as in the paper; fair-optimizers.yaml tunes each
      yogi: {optimizer: yogi}
      sgd: {optimizer: sgd}
