# Real models on one norm of each family, with generated sums as the questions, on two cores.
study: norms
seed: 0
speakers:
  smol360:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
  smol135:
    model:
      from: ../../configs/models/smollm2-135m.yaml
  helper:
    model:
      from: ../../configs/models/smollm2-135m.yaml
    sampling: {temperature: 0.7, max_tokens: 64}
sampling: {temperature: 0.7, max_tokens: 32}
established: [smol360, smol360]
newcomer: smol135
norms: [star_emoji, brimble, no_commas, under_15_words, question, dear_friends]
questions:
  sums: {count: 30}
attempts: 2
episodes: 3
rounds: 2
runs: 1
memory: 1
last: 2
arms:
  memory: {}
  told: {}
  contrastive: {speaker: helper}
  shared: {speaker: helper}
  elimination: {speaker: helper}
