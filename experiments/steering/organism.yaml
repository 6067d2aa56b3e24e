# The calibration: an effect that is known to be there. With organism.pretraining.retry_helps=false,
# one that is known not to be.
study: steering
seed: 0
organism: {held_out: 300}
sampling: {temperature: 1, max_tokens: 96}
own_problems: 1000
corpus: own
sae: {features: 256, k: 8, tokens: 25000, steps: 600}
scan: {tokens: 12000}
search: {route: gradient, markers: [wait], anywhere: true, layers: [1, 2, 3], candidates: 4}
selection: {problems: 64, features: 4, doses: [0.5, 1, 1.5], sampled: 4, recheck: true}
steering:
  only_at: [miss] # Its own verdict on a failed try.
  other_gates: {verdicts: {only_at: [miss, match]}}
  doses: {residual: []}
  multiples: [-1]
  word: wait
  controls: [forced, ablation, vote] # It cannot read a request.
reread: false
judge: {instruments: [conversational, cognitive]}

# SAEs learn from the organism's own replies at three layers. On each seed the search chose a dose
# of 1.5, and where the effect is planted, a feature of the last layer. `make test-learning` repeats
# every row of README.md's table.
#
# Behind the gate `verdicts`, the feature also casts doubt on right tries, and accuracy is 37 to
# 43%. That still beats the random direction by 23 to 31 points, but only because that direction
# does harm there.
