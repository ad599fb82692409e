# Trials of two workers each on Ray Train. The workers change the speed, and not the result.
#
#   mtsweep sweep distributed
#   mtsweep sweep distributed --set workers.strategy=ddp
#   mtsweep sweep distributed --tasks hub --address auto --out s3://BUCKET/run \
#     --set trial.encoder=google-bert/bert-base-uncased --set trial.lr=6e-5
tasks: sample

trial:
  encoder: google/bert_uncased_L-2_H-128_A-2   # BERT-Tiny
  epochs: 2
  lr: 3e-4
  batch_size: 16   # of each task, over all workers

space:
  balancing: [sum, uncertainty, pcgrad]

search: {method: grid}

workers:
  per_trial: 2
  strategy: zero2   # or ddp, zero1, zero3; PCGrad cannot run on zero3
