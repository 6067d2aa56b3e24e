# RL while the organism is steered toward doubt, beside plain RL and a random direction.
# The feature, its gate and its dose are those that the study `steering` chose, with no RL.
from: small.yaml
organism: {tagged: false}
task: {test: 512}
arms: [none]
seeds: 1
rl: {reward: correct}
evaluation: {every: 40}
keep: {every: 40}
interventions:
  doubt:
    steering: {run: runs/organism-0, dose: 1.5, unit: residual}
needs:
  runs/organism-0: {from: ../steering/organism.yaml}
