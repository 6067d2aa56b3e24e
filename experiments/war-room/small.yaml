# Two real models in short English chats, on two cores.
study: war-room
seed: 0
speakers:
  smol360:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
  smol135:
    model:
      from: ../../configs/models/smollm2-135m.yaml
sampling: {temperature: 0.8, max_tokens: 48}
language: en
runs: 6
rounds: 4
series: [A, B, no_crash, announced_crash]
