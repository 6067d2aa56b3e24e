# The whole study on two cores, with an SAE trained on the synthetic corpus.
study: steering
seed: 0
model:
  from: ../../configs/models/smollm2-135m.yaml
sampling: {max_tokens: 64}
problems:
  countdown: {count: 36}
selection: {problems: 12}
steering:
  doses: {residual: [-0.6, 0.3, 0.6]}
explainer:
  model:
    from: ../../configs/models/smollm2-135m.yaml
  sampling: {max_tokens: 96}
  features: 12
  contexts: 4
