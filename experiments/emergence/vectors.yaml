# RL that learns one vector at each layer, added where the organism writes "miss", and no weight.
# It has the problems, steps and reward of the arm `none` in steered.yaml.
from: small.yaml
organism: {tagged: false}
task: {test: 512}
arms: [none]
seeds: 1
rl:
  reward: correct
  vectors: {only_at: [miss]}
  learning_rate: 1e-2
evaluation: {every: 40}
keep: {every: 40}
