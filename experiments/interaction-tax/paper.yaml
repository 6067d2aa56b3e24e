# The design of Ann et al. (arXiv 2608.23541) on three open model families, with its missing controls.
# Not run at this scale. `sotlab submit` starts a server for each model that has a loopback URL.
# Hardware: 2 nodes of eight 80 GB GPUs. Download: about 760 GB.
# Gated: meta-llama/Llama-3.3-70B-Instruct.
study: interaction-tax
seed: 0
speakers:
  llama:
    model: {name: meta-llama/Llama-3.3-70B-Instruct, engine: {url: "http://127.0.0.1:8001/v1", tensor_parallel: 4, max_context: 32768}}
  qwen:
    model: {name: Qwen/Qwen2.5-72B-Instruct, engine: {url: "http://127.0.0.1:8002/v1", tensor_parallel: 4, max_context: 32768}}
  deepseek: # DeepSeek-V3 does not fit a node of these GPUs.
    model: {name: deepseek-ai/DeepSeek-V2.5-1210, engine: {url: "http://127.0.0.1:8003/v1", tensor_parallel: 8, max_context: 32768}}
sampling: {temperature: 0.7, max_tokens: 4096}
constrained: false # As in the paper, a model may reason before its JSON.
tasks: # Generated instances. For the paper's own, give its ids with `instances: paper`.
  maxcut-g200: &each {count: 21}
  circle-packing-n20: *each
  difference-bases-100: *each
  flat-poly-deg50: *each
  tsp-100: *each
  tsp-50: *each
  lj-n41: *each
  erdos-overlap-100: *each
  erdos-min-overlap-true-40: *each
  molecule-qed-15: *each
  knapsack-50: *each
  3ap-free-100: *each
arms:
  single_shot: &published {as_published: true, attempts: 3}
  best_of_n: *published
  self_refine: *published
  vgs: *published
  chain: *published # The homo-chain in a same-model team, and the cross-chain in the mixed one.
  magicore: *published
  debate: *published
  moa: *published # Its twin, moa-select, is MoA without synthesis.
  hpe: *published
  # The paper's other ablations.
  best_of_3: {protocol: best_of_n, samples: 3, as_published: true, attempts: 3}
  best_of_16: {protocol: best_of_n, samples: 16, as_published: true, attempts: 3}
  moa-qwen-leads: {protocol: moa, lead: qwen, teams: [mixed], as_published: true, attempts: 3}
  moa-deepseek-leads: {protocol: moa, lead: deepseek, teams: [mixed], as_published: true, attempts: 3}
  # What the paper lacks. The four exchanges share one twin that works alone.
  exchange: {attempts: 3}
  scores-only: {protocol: exchange, sees: scores, attempts: 3}
  vague-critiques: {protocol: exchange, sees: critiques, attempts: 3}
  specific-critiques: {protocol: exchange, sees: critiques, critique: specific, attempts: 3}
  vote: {attempts: 3}
  society: {attempts: 3}
most_samples: 64
published: # On the paper's instances and anchors, so not on this scale. The MEGs are its open-weight arm's.
  "meg_published: mixed, magicore": -0.058
  "meg_published: mixed, debate": -0.108
  "meg_published: mixed, hpe": -0.250
  "mig_published: mixed, chain": -0.0235
  "mig_published: mixed, magicore": -0.0345
  "mig_published: mixed, debate": -0.0775
  "mig_published: mixed, moa": 0.016
  factorial.diversity_alone: 0.188
  factorial.synthesis_alone: -0.010
  factorial.interaction: 0.046
