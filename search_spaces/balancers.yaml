# Does any balancer beat the plain sum? Each at its defaults, against one base, on BERT-Tiny.
#
#   mtsweep sweep balancers --tasks cs224n --data-dir DIR
tasks: sample

trial:
  encoder: google/bert_uncased_L-2_H-128_A-2   # BERT-Tiny
  epochs: 1
  steps_per_epoch: 450
  lr: 5e-4
  batch_size: 12   # the same rows and weight for each task: the balancing is left to the arms

search: {folds: 5, max_seeds: 2}
ablation:
  carry: never
  steps:
    balancing:
      uncertainty: {balancing: uncertainty}
      pcgrad: {balancing: pcgrad}
      upgrad: {balancing: upgrad}
      cagrad: {balancing: cagrad}
      mgda: {balancing: mgda}
      famo: {balancing: famo}
      gradnorm: {balancing: gradnorm}
