# The calibration: an effect that is known to be there. With organism.pretraining.retry_helps=false,
# one that is known not to be.
study: steering
seed: 0
organism: {held_out: 300}
sampling: {temperature: 1, max_tokens: 96}
own_problems: 1000
corpus: own
sae: {layer: 1, features: 256, k: 8, tokens: 25000, steps: 600}
scan: {tokens: 12000}
search: {route: gradient, markers: [wait], anywhere: true, candidates: 8, screen_tokens: 1024}
selection:
  problems: 64
  features: 6
  doses: [0.25, 0.5, 1]
  gates: [{tokens: generated}, {only_at: [miss, match]}]
  sampled: 6
  recheck: true
beside:
  gradient: {gradient: true}
steering:
  doses: {residual: []}
  multiples: [-1]
  word: wait
  controls: [forced, ablation, vote] # It cannot read a request.
judge: {instruments: [conversational, cognitive]}
