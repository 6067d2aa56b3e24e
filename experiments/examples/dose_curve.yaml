# SmolLM2, with an SAE trained on the synthetic corpus.
study: dose_curve.py
model:
  from: ../../configs/models/smollm2-135m.yaml
sampling: {max_tokens: 48}
prompt: "{question} Explain your thinking in short sentences."
search: {route: gradient, candidates: 6}
