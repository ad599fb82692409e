# WNUT-17's entities (Derczynski et al. 2017), with two tasks that might help them: the parts of
# speech of UD English ParTUT (Bosco and Sanguinetti), and masked LM on WNUT's own train tweets.
# --data-dir names a folder with wnut17/ and ud-partut/ in it.
entities:
  kind: tagging
  text: 0
  label: 1
  train: wnut17/wnut17train.conll
  dev: wnut17/emerging.dev.conll
  test: wnut17/emerging.test.annotated
pos:
  kind: tagging
  text: FORM
  label: UPOS
  train: ud-partut/en_partut-ud-train.conllu
  dev: ud-partut/en_partut-ud-dev.conllu
  test: ud-partut/en_partut-ud-test.conllu
tweets:
  kind: mlm
  text: 0
  train: wnut17/wnut17train.conll
  dev: wnut17/emerging.dev.conll
