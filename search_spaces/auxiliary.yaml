# Do parts of speech and masked LM help WNUT-17's entities? Each arm against one base, on BERT-Tiny.
#
#   mtsweep sweep auxiliary --data-dir DIR
tasks: wnut

trial:
  encoder: google/bert_uncased_L-2_H-128_A-2   # BERT-Tiny
  train_tasks: [entities]
  epochs: 3
  lr: 7e-4
  pretrain_epochs: 2
  pretrain_lr: 2e-4
  per_task:
    # Their losses are over ten times the entities', most of whose words are O.
    pos: {batch_size: 8, weight: 0.3}
    tweets: {batch_size: 8, weight: 0.1}

search: {max_seeds: 8}
ablation:
  carry: never
  margin: 0.02
  steps:
    beside:
      pos: {train_tasks: [entities, pos]}
      mlm: {train_tasks: [entities, tweets]}
    before:
      mlm: {pretrain_tasks: [tweets]}
