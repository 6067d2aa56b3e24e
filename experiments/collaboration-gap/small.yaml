# Two real models on 4x4 mazes, on two cores. No model this small can judge, so moves are machine-read.
study: collaboration-gap
seed: 0
speakers:
  smol360:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
  smol135:
    model:
      from: ../../configs/models/smollm2-135m.yaml
sampling: {temperature: 0.2, max_tokens: 24}
mazes: {count: 4, side: 4}
turns: 12
moves: machine
relay: {strong: smol360, weak: smol135, at: [2]}
controls: [mute, opener]

# It takes 8 minutes of one core, and 5.3 GB. Alone, neither model gives a route in so few tokens.
# The larger pair scores 0.42 [0.26, 0.57], and so seems to beat itself alone. But it only repeats
# the prompt's example, "MOVE: down", and does as well with a mute partner. A blind walk scores
# 0.30.
