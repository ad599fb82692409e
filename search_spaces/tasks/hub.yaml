# The full public sets, downloaded from the Hugging Face Hub at fixed revisions.
# Stanford Sentiment Treebank (Socher et al. 2013); Quora Question Pairs and the SemEval STS
# Benchmark, both as split by GLUE.
sst:
  kind: classification
  text: [text]
  label: label
  train: hf://datasets/SetFit/sst5@e51bdcd8cd3a30da231967c1a249ba59361279a3/train.jsonl
  dev: hf://datasets/SetFit/sst5@e51bdcd8cd3a30da231967c1a249ba59361279a3/dev.jsonl
para:
  kind: classification
  text: [question1, question2]
  label: label
  train: hf://datasets/nyu-mll/glue@bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c/qqp/train-00000-of-00001.parquet
  dev: hf://datasets/nyu-mll/glue@bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c/qqp/validation-00000-of-00001.parquet
sts:
  kind: regression
  text: [sentence1, sentence2]
  label: label
  train: hf://datasets/nyu-mll/glue@bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c/stsb/train-00000-of-00001.parquet
  dev: hf://datasets/nyu-mll/glue@bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c/stsb/validation-00000-of-00001.parquet
