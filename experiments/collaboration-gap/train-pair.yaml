# RL on a real pair's score, beside its two controls. Not run at this scale.
# Hardware: 1 node of eight 80 GB GPUs. Download: about 22 GB.
study: collaboration-gap
seed: 0
speakers:
  qwen3b:
    model: {name: Qwen/Qwen2.5-3B-Instruct, engine: {gpu_memory: 0.25, max_context: 8192}}
  qwen7b: # A partner that the policy never meets in training.
    model: {name: Qwen/Qwen2.5-7B-Instruct, engine: {gpu_memory: 0.35, max_context: 8192}}
sampling: {temperature: 1, max_tokens: 384} # As in training.
mazes: {count: 300, generator: hard, side: 5}
moves: route
turns: 6
controls: [mute, whole]
training:
  speaker: qwen3b
  seeds: 3
  mazes: 12800
  rl: {steps: 200, problems_per_step: 64, rollouts: 8, max_tokens: 384, learning_rate: 1e-6}
  evaluation: {every: 20}
  keep: {optimizer: false}
  hardware: {processes: 8, fsdp: true}
