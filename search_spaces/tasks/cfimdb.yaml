# The IMDB reviews of Stanford's CS224N default project; name their folder with --data-dir.
cfimdb:
  kind: classification
  text: [sentence]
  label: sentiment
  id: id
  train: ids-cfimdb-train.csv
  dev: ids-cfimdb-dev.csv
