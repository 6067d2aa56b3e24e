# No model runs. The scores are those of interp-reasoning/thought-anchors.com (MIT), and are not part of sotlab. Put them in data/,
# a row for each trace with `problem` and `sentences`: each a `label`, `accuracy` and `resampling_importance_accuracy`.
study: resampling.py
scores: data/thought-anchors.jsonl.gz
labels: [uncertainty_management, self_checking]
