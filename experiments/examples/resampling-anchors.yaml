# No model runs. The scores are those of interp-reasoning/thought-anchors.com (MIT), and are not part of sotlab. Put them in data/,
# a row for each trace with `problem` and `sentences`: each a `label`, `accuracy` and `resampling_importance_accuracy`.
study: resampling.py
scores: data/thought-anchors.jsonl.gz
labels: [uncertainty_management, self_checking]

# The scores give 807 pairs of sentences in 40 traces, labelled by GPT-4o, with 100 continuations
# each. Only accuracy was kept, so a change between two wrong answers does not show, and the noise
# floor is worked out from binomial noise.
