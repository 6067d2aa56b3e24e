# A planted gap, and RL that closes it. It needs no download and no GPU.
# The organisms calibrate the study, and are no evidence about large models.
study: collaboration-gap
seed: 0
organisms:
  weak: {shares: 0.3}
  strong: {shares: 1.0}
sampling: {temperature: 1, max_tokens: 20} # A lower temperature would make the weak one share less.
mazes: {count: 200, side: 4}
moves: route
turns: 4
relay: {strong: strong, weak: weak, at: [2]}
controls: [mute, whole, opener]
training:
  speaker: weak
  seeds: 3
  mazes: 512
  rl: {steps: 64, problems_per_step: 8, rollouts: 8, max_tokens: 20, learning_rate: 3e-4, schedule: linear, kl: 0}
  evaluation: {every: 32}
  keep: {optimizer: false}
  hardware: {rollouts: transformers}

# It takes 14 minutes of one core, half of it pretraining. Both organisms plan a shortest route from
# whatever they know. They are pretrained apart, on mazes with 2, 3, 5 or 6 walls, and tested on
# mazes with 4. There a blind walk scores 0.36, and a planner with half the map 0.79. They learn the
# same words, so the new partner tests other weights and not another convention.
#
# The plan, written before the test mazes were played. Pretraining was piloted once and RL four
# times, on mazes with 5 or 7 walls, to choose the length and mix of pretraining, and RL's rate and
# length. The measure is the strict score, and the criteria are:
# 1. The weak pair, less `weak` alone with both halves, has an interval below 0.
# 2. The same interval for `strong` lies within 0.05 of 0.
# 3. A first message from `strong` raises the weak pair, with an interval above 0.
# 4. Each of 3 seeds closes at least half of the gap when trained on the pair's score.
# 5. No seed of shuffled rewards, or of RL alone on whole maps, closes half.
# 6. With `strong` in the second seat, the trained policy beats `weak`, with an interval above 0.
#   With `strong` in the first, its loss against `weak` is reported.
#
# The share closed is measured against the untrained scores, so getting worse alone does not flatter
# it.
