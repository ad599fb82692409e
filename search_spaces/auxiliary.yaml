# Do parts of speech and masked LM help WNUT-17's entities? Each arm against one base, on BERT-Tiny.
#
#   mtsweep sweep auxiliary --data-dir DIR
tasks: wnut

trial:
  encoder: google/bert_uncased_L-2_H-128_A-2   # BERT-Tiny
  train_tasks: [entities]
  epochs: 3
  lr: 6e-4
  pretrain_lr: 2e-4
  per_task:
    # Their losses are over ten times the entities', most of whose words are O.
    pos: {batch_size: 8, weight: 0.3}
    tweets: {batch_size: 8, weight: 0.1}

# The dev file alone has too few entities for a verdict.
search: {folds: 5, max_seeds: 2}
ablation:
  carry: never
  margin: 0.03   # about how far one seed lies from the next
  steps:
    beside:
      pos: {train_tasks: [entities, pos]}
      mlm: {train_tasks: [entities, tweets]}
    before:
      mlm: {pretrain_tasks: [tweets]}
