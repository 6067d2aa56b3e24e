# The organism against a policy that RL made from it. Without `policy`, one is trained first.
study: organism.py
sampling: {temperature: 1, max_tokens: 96}

# The first plan. On each of the pretraining seeds 0, 1 and 2, both models read the policy's replies
# to every puzzle on unseen numbers. It succeeds on a seed if:
# 1. "miss" is the first of the tokens found, and holds clearly more of the KL than of the tokens;
# 2. the chosen shift gives the base model at least half of RL's gain, on the half of the puzzles
#   that had no part in any choice, and clearly more than a random direction gives.
#
# The second plan, which this file runs, was written after the first had missed and before its own
# one run. The search also chooses a dose, and the random control gets the same search. That design
# and its doses were picked on the first runs' selection puzzles, where adding each layer's increment
# did no better than the plain shift. The same policies are tested on 512 puzzles that neither RL
# nor any diff had used, by the same criteria, and the shift at dose 1 is reported too.
#
# The first command trains the policy and names its folder:
#
#   sotlab run experiments/emergence/vectors.yaml seed=1 task.test=509 rl.vectors=null \
#     rl.learning_rate=7e-5 --out runs/plain-1
#   sotlab run experiments/diff/organism.yaml seed=1 policy=checkpoints/rl-FOLDER --out runs/diff-1
