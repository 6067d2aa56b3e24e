# The organism against a policy that RL makes from it. Run it with seed=3, seed=4 and seed=5.
study: organism.py
seed: 3
sampling: {temperature: 1, max_tokens: 96}
samples: 2
causal: {problems: 256}

# The plan, fixed before these three organisms were pretrained. Both models read the policy's
# replies to 512 puzzles that RL never used. It succeeds on a seed if:
# 1. "miss" is the first of the tokens found, and holds clearly more of the KL than of the tokens;
# 2. the chosen shift gives the base model at least half of RL's gain, on the half of the puzzles
#   that had no part in any choice, and clearly more than a random direction gives.
#
# The design was settled on seeds 0, 1 and 2, where two earlier ones missed. There, adding each
# layer's increment did no better than the plain shift, and one reply to each of 128 puzzles was too
# few to choose a dose.
