# The whole study on two cores, with an SAE trained on the synthetic corpus. It takes 16 minutes.
# The model answers in bare sums, so the gate opens about twice a reply, and no setting that the
# search sampled gave a marker. The demo asks for a story for that reason. As an explainer, this
# model writes nonsense, which scores no better than chance.
study: steering
seed: 0
model:
  from: ../../configs/models/smollm2-135m.yaml
sampling: {max_tokens: 64}
problems:
  countdown: {count: 36}
search: {route: gradient, candidates: 6}
selection: {problems: 12, features: 6, doses: [1, 2], sampled: 3}
steering:
  only_at: sentence_ends
  doses: {residual: []}
  multiples: [-1]
explainer:
  model:
    from: ../../configs/models/smollm2-135m.yaml
  sampling: {max_tokens: 96}
  features: 12
  contexts: 4
