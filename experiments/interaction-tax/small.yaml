# Two real models on small instances, on two cores. Every solution is held to its JSON schema.
study: interaction-tax
seed: 0
speakers:
  smol135:
    model:
      from: ../../configs/models/smollm2-135m.yaml
  smol360:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
sampling: {temperature: 0.7, max_tokens: 48}
tasks:
  knapsack-8: {count: 6}
  maxcut-g8: {count: 6}
arms:
  single_shot: {}
  exchange: {}
  moa: {}
most_samples: 9
