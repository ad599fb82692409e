# A few hundred rows for each task, to try mtsweep without a download.
# They are model-written and model-labelled: scores on them say nothing about real data.
sst:
  kind: classification
  text: [sentence]
  label: sentiment
  train: sample/sst-train.tsv
  dev: sample/sst-dev.tsv
para:
  kind: classification
  text: [sentence1, sentence2]
  label: is_duplicate
  train: sample/para-train.tsv
  dev: sample/para-dev.tsv
sts:
  kind: regression
  text: [sentence1, sentence2]
  label: similarity
  train: sample/sts-train.tsv
  dev: sample/sts-dev.tsv
