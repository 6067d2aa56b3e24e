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

# The plan, fixed before any of it was run: do vectors alone learn at least half of the gain of RL
# on all weights, at step 80, on each seed? They are added at "miss", and in a second run
# (`rl.vectors.only_at=null`) at every generated token. The gate and the learning rate come from an
# earlier trial on seed 0. No learning rate was tuned for the comparison, so it cannot show which is
# the better learner. steered.yaml has the commands.
