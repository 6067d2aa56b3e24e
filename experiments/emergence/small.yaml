# The instrument's calibration on two cores: one pretrained organism, with true and shuffled rewards.
# It takes 7 minutes of one core, after 4 of pretraining.
study: emergence
seed: 0
task: {name: organism, test: 256}
arms: [none, shuffled]
seeds: 3
rl:
  steps: 80
  problems_per_step: 8
  rollouts: 8
  max_tokens: 96
  learning_rate: 7e-5 # At 2e-4, the noise of shuffled rewards alone cost 5 to 9 points.
  schedule: linear
  kl: 0
evaluation: {every: 10}
hardware: {rollouts: transformers}
threshold: 0.5
