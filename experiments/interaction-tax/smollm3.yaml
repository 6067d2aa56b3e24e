# SmolLM3-3B beside SmolLM2-1.7B, on the tasks on which both beat a random solution in pilot.yaml.
study: interaction-tax
seed: 0
speakers:
  smollm3:
    model: {from: ../../configs/models/smollm3-3b.yaml, engine: {batch_size: 32}}
    # The two commands turn off SmolLM3's thinking and its own long system prompt.
    persona: "/no_think /system_override You are brief."
  smollm2:
    model: {name: HuggingFaceTB/SmolLM2-1.7B-Instruct, dtype: int8, engine: {batch_size: 16}}
    persona: You are brief.
sampling: {temperature: 0.7, max_tokens: 112}
tasks:
  maxcut-g4: {count: 8}
  3ap-free-5: {count: 8}
  erdos-overlap-4: {count: 8}
arms:
  single_shot: {}
  exchange: {rounds: 1}
  moa: {}
  debate: {rounds: 1, teams: [mixed]}
  magicore: {rounds: 1}
  self_refine: {rounds: 1}
most_samples: 6
