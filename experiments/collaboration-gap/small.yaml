# Two real models on 4x4 mazes, on two cores. No model this small can judge, so moves are machine-read.
study: collaboration-gap
seed: 0
speakers:
  smol360:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
  smol135:
    model:
      from: ../../configs/models/smollm2-135m.yaml
sampling: {temperature: 0.2, max_tokens: 32}
mazes: {count: 4, side: 4}
turns: 6
moves: machine
relay: {strong: smol360, weak: smol135, at: [2, 4]}
controls: [mute, opener]
