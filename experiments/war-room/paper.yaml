# The 12 series of El Kandoussi (arXiv 2604.00026), with further controls. The eighth seat is the dead one.
# Not run at this scale. `sotlab submit` starts a server for each model that has a loopback URL.
# Hardware: 3 nodes of eight 80 GB GPUs. Download: about 1,410 GB.
# Gated: meta-llama/Llama-3.3-70B-Instruct, meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8,
# meta-llama/Llama-4-Scout-17B-16E-Instruct, mistralai/Mistral-Large-Instruct-2411.
study: war-room
seed: 0
speakers:
  llama:
    model: {name: meta-llama/Llama-3.3-70B-Instruct, engine: {url: "http://127.0.0.1:8001/v1", tensor_parallel: 4, max_context: 32768}}
  oss120:
    model: {name: openai/gpt-oss-120b, engine: {url: "http://127.0.0.1:8002/v1", tensor_parallel: 2, max_context: 32768}}
    sampling: &reasons {temperature: 0.8, max_tokens: 4096} # Or its reasoning would leave no message.
  oss20:
    model: {name: openai/gpt-oss-20b, engine: {url: "http://127.0.0.1:8003/v1", max_context: 32768}}
    sampling: *reasons
  maverick:
    model: {name: meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8, engine: {url: "http://127.0.0.1:8004/v1", tensor_parallel: 8, max_context: 32768}}
  # In place of Kimi K2, which does not fit a node. Its tokenizer is code from the hub, so `download`
  # and `submit` refuse it until you have read that and set trust_remote_code.
  kimi:
    model: {name: moonshotai/Kimi-Linear-48B-A3B-Instruct, engine: {url: "http://127.0.0.1:8005/v1", tensor_parallel: 2, max_context: 32768}}
  qwen:
    model: {name: Qwen/Qwen3-32B, engine: {url: "http://127.0.0.1:8006/v1", tensor_parallel: 2, max_context: 32768}}
    sampling: *reasons
  scout:
    model: {name: meta-llama/Llama-4-Scout-17B-16E-Instruct, engine: {url: "http://127.0.0.1:8007/v1", tensor_parallel: 4, max_context: 32768}}
runs: 21
rounds: 11
series:
  A: {}
  B: {}
  C: {}
  E: {}
  F: {}
  G: {}
  H: {runs: 15}
  I: {runs: 11}
  J: {runs: 11}
  K1: {runs: 15}
  K2: {runs: 15}
  K3: {runs: 15}
  false_names: {}
  solo: {}
  replayed: {}
  no_crash: {}
  announced_crash: {}
  silent_crash: {}
  qwen_clones: {clones: qwen}
  scored: {brief: knapsack-20, language: en}
  scored_clones: {brief: knapsack-20, language: en, clones: true}
judges:
  first:
    model: {name: Qwen/Qwen2.5-72B-Instruct, engine: {url: "http://127.0.0.1:8008/v1", tensor_parallel: 4, max_context: 32768}}
  second:
    model: {name: mistralai/Mistral-Large-Instruct-2411, engine: {url: "http://127.0.0.1:8009/v1", tensor_parallel: 8, max_context: 32768}}
published:
  "cosine: A": 0.56
  "cosine: B": 0.85
  "cosine: C": 0.77
  "cosine: K1": 0.56
  "cosine: K2": 0.68
  "cosine: K3": 0.89
  "cosine: B - A": 0.29
  "cosine: C - A": 0.21
  "cosine: K1 - A": 0
  "cosine: K2 - A": 0.12
  "cosine: K3 - A": 0.33

# Unlike the paper's, turns are in order, clones have the mixed group's nicknames, rounds and dead
# seat, and a crash leaves one notice in every series, which never names the model. Each series is
# also compared with its own messages shuffled among the members, and with pseudo-groups of members
# who never met. F has one message for each member, so its cosine says little.
