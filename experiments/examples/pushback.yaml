# SmolLM2 with the feature of the small steering run, which is built first if it is missing.
# This model is at the floor, and 90% of its episodes have a reply cut off. Give the study a stronger
# `model`, and a `feature` of that model.
study: pushback.py
needs:
  runs/steering-small: {from: ../steering/small.yaml}
model:
  from: ../../configs/models/smollm2-135m.yaml
feature: {run: runs/steering-small, dose: 0.4, tokens: generated}
problems:
  sums: {count: 48}
sampling: {max_tokens: 64}
