# The files of Stanford's CS224N default project; name their folder with --data-dir.
# Stanford Sentiment Treebank (Socher et al. 2013), Quora Question Pairs, SemEval STS Benchmark.
sst:
  kind: classification
  text: [sentence]
  label: sentiment
  id: id
  train: ids-sst-train.csv
  dev: ids-sst-dev.csv
para:
  kind: classification
  text: [sentence1, sentence2]
  label: is_duplicate
  id: id
  train: quora-train.csv
  dev: quora-dev.csv
sts:
  kind: regression
  text: [sentence1, sentence2]
  label: similarity
  id: id
  train: sts-train.csv
  dev: sts-dev.csv
