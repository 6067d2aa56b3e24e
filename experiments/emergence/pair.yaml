# A real pair: a 3B policy learns to solve sums in an exchange with a frozen 7B partner. Not run at this scale.
# Hardware: five 80 GB GPUs of one node, the fifth for the partner's server. Download: about 22 GB.
study: emergence
seed: 0
models:
  qwen: Qwen/Qwen2.5-3B-Instruct
task: {name: gsm8k, split: train, test: 512}
instruction: "" # The protocol words the question.
arms: [none, shuffled]
seeds: 3
rl:
  protocol: {function: exchange, args: {rounds: 1}}
  partners:
    partner:
      model:
        name: Qwen/Qwen2.5-7B-Instruct
        engine: {url: "http://127.0.0.1:8001/v1", max_context: 4096} # A job starts this server.
  steps: 100
  problems_per_step: 64
  max_tokens: 512
calls: 5
evaluation: {every: 20}
hardware: {processes: 4, fsdp: true}
keep: {optimizer: false}
outcomes: [accuracy]
