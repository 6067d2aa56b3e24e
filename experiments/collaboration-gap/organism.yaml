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
