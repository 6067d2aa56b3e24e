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

# The design. The teams, chats and mazes are the other studies, run inside this one on one journal.
# - `dialogue`. Four forms go on until they have written equally many tokens: a monologue, three
#   samples that vote, one speaker with three perspectives, and those as separate agents. A fifth,
#   the interrupted monologue, has the agents' short turns and one voice. Only written tokens are
#   matched. Agents and voters read more, so the report plots accuracy against both counts.
# - `surprise`. A scripted partner makes each statement twice, and the agent's notes make it true or
#   false. The outcome is challenges to false statements minus those to true ones, so an agent that
#   only objects more gains nothing. Without a judge a lexical rule decides what is a challenge, and
#   steering changes wording. The feature is then read, unsteered, at a contradiction, a silence and
#   a crash notice, each beside a neutral twin, with "Oh! Wait" as the positive control. Last, an
#   agent revises its solution after seeing its peers', and again alone, since any vector can change
#   a solution by mere noise.
# - `clones`. Six teams do the tasks and the chats: plain clones, mixed models, and clones with a
#   feature each, a random direction each, a persona each or a higher temperature. The features are
#   the found one and others of like density, at one norm.
# - `training`. The gap is a pair's score in a maze, minus that of one clone alone with both halves.
#   The tax is the score of a team that exchanges solutions, minus that of its twin that works
#   alone. Varying the difficulty gives their slopes on solo skill, and the difference between
#   checkpoints at matched skill is what those slopes leave unexplained. That assumes a straight
#   line, and that difficulty acts only through skill.
#
# A silence, a crash and the marker have one wording each, each steered team has one set of vectors,
# and the checkpoints come from one seed. No interval covers those choices.
