# All but the organism, on the paper's model, for one 80 GB GPU. It has not been run at this scale.
study: demo
seed: 0
model:
  from: ../../configs/models/r1-distill-llama-8b.yaml
sampling:
  temperature: 0.6
  top_p: 0.95
  max_tokens: 4096
problems:
  countdown: {count: 1032, numbers: 4, largest: 99} # 1,024 after the selection.
prompt: "{question}"
sae:
  layer: 15
  tokens: 500000
  features: 16384
  k: 48
  steps: 10000
  learning_rate: 3e-4
scan:
  tokens: 500000
search:
  screen_tokens: 4096
selection:
  doses: [0.25, 0.5, 1]
steering:
  doses: {residual: [-0.5, 0.25, 0.5, 1]}
organism: null
