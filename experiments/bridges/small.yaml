# All four experiments on SmolLM2, on two cores. The two runs that it needs are built if missing.
# It then takes 20 minutes and 4.6 GB. After a pilot in which the model failed on formats alone, sums
# replaced multiple choice, MaxCut replaced knapsack, and the feature's mean projection was added.
study: bridges
seed: 0
needs:
  runs/steering-small: {from: ../steering/small.yaml}
  runs/bridges-short-rl: {from: short-rl.yaml}
model:
  from: ../../configs/models/smollm2-135m.yaml
sampling: {temperature: 0.7, max_tokens: 32}
feature: {run: runs/steering-small, dose: 0.4, tokens: generated}
teams:
  tasks:
    maxcut-g6: {count: 3}
    maxcut-g10: {count: 3}
  rounds: 1
dialogue:
  problems:
    own: {source: experiments/bridges/sums.jsonl, count: 12}
  budgets: [72, 144]
  answer_tokens: 4
surprise: {statements: 16, doses: [0.6]}
clones:
  others:
    smol360: HuggingFaceTB/SmolLM2-360M-Instruct
  chats: {briefs: [app, maxcut-g6], runs: 3, rounds: 2}
training:
  run: runs/bridges-short-rl
  steps: [0, 5, 10]
  mazes:
    count: 3
    sides: [3, 4]
    turns: 12
    sampling: {max_tokens: 16}
