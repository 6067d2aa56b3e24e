# A real base model through SFT and a few steps of GRPO, on two cores. It tests the path, not the claim.
# The pairs are m9h/societies-of-thought's Countdown examples. Put them in data/priming/.
study: emergence
seed: 0
models:
  smol: {name: HuggingFaceTB/SmolLM2-135M, chat_template: plain}
task: {name: countdown, numbers: 3, largest: 20, difficulty: easy, train: 64, test: 8}
arms: [monologue]
seeds: 1
priming:
  pairs: [data/priming/dialogue.jsonl, data/priming/monologue.jsonl]
  examples: 32
  validation: 4
  epochs: 2
  batch: 4
  learning_rate: 2e-4
rl: {steps: 6, problems_per_step: 2, rollouts: 4, max_tokens: 192, learning_rate: 1e-5}
evaluation: {every: 2}
hardware: {rollouts: transformers, micro_batch: 2}
