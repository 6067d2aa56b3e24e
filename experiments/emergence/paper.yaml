# The runs of Kim et al. (arXiv 2601.10825). Not run at this scale. Their checkpoints take 400 GB.
# Hardware: 1 node of eight 80 GB GPUs. Download: about 220 GB.
# Gated: meta-llama/Llama-3.2-3B.
study: emergence
seed: 0
models:
  qwen: {name: Qwen/Qwen2.5-3B, chat_template: plain}
  llama: {name: meta-llama/Llama-3.2-3B, chat_template: plain}
task: {name: countdown, numbers: [3, 4], train: 32000, test: 1024}
arms: [none, dialogue, monologue, format, matched]
seeds: 3
rl: {steps: 250, problems_per_step: 128, rollouts: 4, max_tokens: 1024, learning_rate: 1e-6, kl: 0.001}
evaluation: {every: 10}
priming:
  teacher:
    model:
      name: Qwen/Qwen2.5-32B-Instruct
      engine: {tensor_parallel: 8, max_context: 4096}
  problems: 4000
  examples: 500
  validation: 100
  merge_turns: [llama]
hardware: {processes: 8, fsdp: true}
keep: {last: 1, optimizer: false} # With it, 30 runs would keep 1 TB more.
judge:
  from: ../../configs/judges/qwen2.5-72b.yaml
  instruments: [conversational, cognitive]
judged_problems: 128
threshold: 0.3
compare_at: [40, 70, 150]
published:
  "qwen.correct: none - step 0": 0.58
  "qwen.step_40: dialogue - monologue": 0.10
  "llama.step_70: dialogue - monologue": 0.06
  "llama.step_150: dialogue - monologue": 0.22
