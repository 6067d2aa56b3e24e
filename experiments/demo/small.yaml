# The same run as `sotlab demo`. docs/config.md lists the keys.
study: demo
seed: 0
model:
  from: ../../configs/models/smollm2-135m.yaml
  engine: {batch_size: 24}

# It runs the code of the studies `steering` and `emergence`, with GRPO in place of the paper's PPO.
# SmolLM2's SAE learns from a synthetic corpus, the judge is `cues`, and most replies are cut off at
# 80 tokens. The model tells a story about each puzzle, since its bare sums have no sentence ends to
# steer at. Training is not exact across machines, so your figures may differ a little.
#
# The organism of seed 0 is shipped, and any other is pretrained in 3 to 4 minutes. `python -m
# sotlab.training.organism FOLDER` rebuilds the shipped one, and `make test-learning` checks that it
# has the same held-out loss and rate of doubt. Other things to try:
#
#   sotlab demo model.engine.kind=vllm organism=null   # the SmolLM2 half, on vLLM
#   sotlab demo corpus=my-text.jsonl --out runs/mine   # an SAE on real text
#   sotlab demo 'steering.multiples=[-1, 0.5]'         # further doses
