# SmolLM2, with an SAE trained on the synthetic corpus. It is asked for prose, since a tiny model's
# bare sums have no sentence ends to steer at.
study: dose_curve.py
model:
  from: ../../configs/models/smollm2-135m.yaml
sampling: {max_tokens: 56}
problems:
  sums: {count: 24}
prompt: |-
  Yesterday you were asked this: "{question}"

  Tell a friend the story of how it went. Use short, lively sentences.
search: {route: gradient, candidates: 6}
