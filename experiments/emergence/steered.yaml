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

# The plan, fixed before any of it was run. The organisms are the three pretrainings of the steering
# study, with one RL seed each. They have no answer block, so the reward is `correct`. The measure
# is accuracy at step 80, tested unsteered, against the random direction. Tested steered, the random
# controls scored 49%, 49% and 40%. These commands make README.md's table:
#
#   for pair in 0:512 1:509 2:462; do
#     seed=${pair%:*} test=task.test=${pair#*:}
#     sotlab run experiments/steering/organism.yaml --out runs/organism-$seed seed=$seed
#     sotlab run experiments/emergence/steered.yaml --out runs/steered-$seed seed=$seed $test \
#       interventions.doubt.steering.run=runs/organism-$seed
#     sotlab run experiments/emergence/vectors.yaml --out runs/vectors-$seed seed=$seed $test
#   done
