# Chooses the tasks of smollm3.yaml, on other instances than it solves.
study: pilot.py
seed: 1
speakers:
  smollm3:
    model: {from: ../../configs/models/smollm3-3b.yaml, engine: {batch_size: 32}}
    # The two commands turn off SmolLM3's thinking and its own long system prompt.
    persona: "/no_think /system_override You are brief."
  smollm2:
    model: {name: HuggingFaceTB/SmolLM2-1.7B-Instruct, dtype: int8, engine: {batch_size: 16}}
    persona: You are brief.
sampling: {temperature: 0.7, max_tokens: 80}
tasks:
  [knapsack-5, maxcut-g4, maxcut-g6, tsp-5, 3ap-free-5, difference-bases-1, circle-packing-n2, lj-n3,
   molecule-qed-4, flat-poly-deg4, erdos-overlap-4, erdos-min-overlap-true-4]
instances: 6
proposals: 3
