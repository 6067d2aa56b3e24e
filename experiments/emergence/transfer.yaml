# Priming on Countdown, then RL on claims in three truth classes. Not run at this scale.
study: emergence
seed: 0
models:
  qwen: {name: Qwen/Qwen2.5-3B, chat_template: plain}
task: {name: claims, source: chengxuphd/liar2, test: 1024} # Or a file with `statement` and `label`.
arms: [none, dialogue, monologue, matched]
priming:
  teacher:
    model:
      name: Qwen/Qwen2.5-32B-Instruct
      engine: {tensor_parallel: 8, max_context: 4096}
  task: countdown
  problems: 4000
hardware: {processes: 8, fsdp: true}
threshold: 0.65
