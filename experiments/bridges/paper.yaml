# The four experiments on the model and feature of Kim et al. (arXiv 2601.10825). Not run at this scale.
# `sotlab submit` starts a server for each model that has a loopback URL.
# Hardware: 1 node of eight 80 GB GPUs. Download: about 200 GB.
# Gated: none.
study: bridges
seed: 0
needs:
  runs/steering-paper: {from: ../steering/paper.yaml}
  runs/bridges-rl:
    study: emergence
    models:
      qwen: &trained Qwen/Qwen2.5-3B-Instruct # It must be able to chat afterwards.
    seeds: 1
    keep: {every: 50}
    hardware: {processes: 8, fsdp: true}
model:
  from: ../../configs/models/r1-distill-llama-8b.yaml
  engine: {max_context: 32768}
sampling: {temperature: 0.6, top_p: 0.95, max_tokens: 4096}
feature: {run: runs/steering-paper, dose: 10, unit: raw, tokens: generated}
teams:
  tasks:
    knapsack-12: &each {count: 60}
    knapsack-25: *each
    knapsack-50: *each
  constrained: false
dialogue:
  problems:
    gsm8k: {count: 200}
    countdown: {count: 200}
  budgets: [512, 1024, 2048, 4096, 8192]
  judge:
    model: &judge {name: Qwen/Qwen2.5-72B-Instruct, engine: {url: "http://127.0.0.1:8003/v1", tensor_parallel: 4, max_context: 32768}}
    instruments: [conversational, cognitive]
    personas: false
surprise:
  statements: 400
  doses: [-10, -5, 5]
  judge: {model: *judge}
clones:
  others: # Reasoning models of its size.
    qwen: {name: Qwen/Qwen3-8B, engine: {url: "http://127.0.0.1:8001/v1", max_context: 32768}}
    distill: {name: deepseek-ai/DeepSeek-R1-Distill-Qwen-7B, engine: {url: "http://127.0.0.1:8002/v1", max_context: 32768}}
  temperature: 1.0
  chats:
    judges:
      qwen: {model: *judge}
training:
  run: runs/bridges-rl
  model: *trained
  steps: [0, 50, 150, 250]
  mazes:
    judge: {model: *judge}
