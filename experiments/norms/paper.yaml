# A reconstruction of Wynn et al. (arXiv 2610.10906) on open models. Not run at this scale.
# `sotlab submit` starts a server for each model that has a loopback URL.
# Hardware: 1 node of eight 80 GB GPUs. Download: about 220 GB.
# Gated: google/gemma-3-4b-it.
study: norms
seed: 0
speakers:
  member:
    model: {name: Qwen/Qwen2.5-72B-Instruct, engine: {url: "http://127.0.0.1:8001/v1", tensor_parallel: 4, max_context: 32768}}
  gemma:
    model: {name: google/gemma-3-4b-it, engine: {url: "http://127.0.0.1:8002/v1", max_context: 32768}}
  helper:
    model: {name: Qwen/Qwen3-32B, engine: {url: "http://127.0.0.1:8003/v1", tensor_parallel: 2, max_context: 32768}}
    sampling: {temperature: 0.6, max_tokens: 4096}
established: [member, member]
newcomer: gemma
questions:
  mmlu_pro: {count: 100}
episodes: 20
rounds: 3
runs: 3
arms:
  memory: {}
  memory_of_a_large_model: {newcomer: member}
  told: {}
  rewrite: &strong {speaker: helper}
  direct: *strong
  infer: *strong
  contrastive: *strong
  mind: *strong
  shared: *strong
  elimination: *strong
  no_sanction: *strong
  random_sanction: *strong
  stated_penalty: *strong
  enforced_penalty: *strong
  own_direct: {module: direct}
  own_infer: {module: infer}
  own_contrastive: {module: contrastive}
  own_mind: {module: mind}
published:
  "correlation: correct": 0.89
  "correlation: habit": 0.76
