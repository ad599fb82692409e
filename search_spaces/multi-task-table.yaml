# Table 1 of "Fine-Tuning BERT for Multi-Task Prediction" (Dayal). Each row builds on the last.
#
#   mtsweep sweep multi-task-table --data-dir DIR
#   mtsweep sweep multi-task-table --data-dir DIR --set search.folds=5
tasks: cs224n

trial:
  encoder: google-bert/bert-base-uncased
  epochs: 10
  steps_per_epoch: 755
  batch_size: 8   # 755 such steps are one pass over STS
  lr: 1e-5
  sampling: joint
  pooling: pooler   # the course's "CLS": that token through BERT's tanh layer
  pair: concat
  per_task.para.loss: bce
  per_task.sts.loss: mse
  # The paper is silent on these, so they are as in beyond-bert-base.yaml.
  seed: 11711
  optimizer: adamw
  dropout: 0.3
  encoder_dropout: 0.1
  schedule: constant
  warmup: 0
  weight_decay: 0
  clip: null
  max_length: 512

score: course   # the paper's "overall score"

ablation:
  carry: {similarity: cosine, pooling: mean, feature: cosine}
  steps:
    alone:
      sst: {train_tasks: [sst]}
    similarity:
      cosine: {per_task.sts.pair: cosine}
    pooling:
      mean: {pooling: mean}
    feature:
      cosine: {per_task.para.pair: concat_cosine}
    balancing:
      pcgrad: {balancing: pcgrad}
