# The short RL run whose checkpoints small.yaml puts into teams. The task is one on which the model
# is sometimes right, since a reward that is always 0 would leave its weights as they were.
study: emergence
seed: 0
models:
  smol:
    from: ../../configs/models/smollm2-135m.yaml
task: {name: own, source: experiments/bridges/sums.jsonl, train: 40, test: 32}
instruction: ""
seeds: 1
rl:
  {steps: 10, problems_per_step: 4, rollouts: 6, max_tokens: 20, learning_rate: 1e-5, kl: 0, reward: correct}
evaluation: {every: 5}
keep: {every: 5}
hardware: {rollouts: transformers}
