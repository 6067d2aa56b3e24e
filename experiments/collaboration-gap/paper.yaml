# The design of Davidson et al. (arXiv 2511.02687) on open models. Not run at this scale.
# `sotlab submit` starts a server for each model that has a loopback URL.
# Hardware: 1 node of eight 80 GB GPUs. Download: about 370 GB.
# Gated: meta-llama/Llama-3.3-70B-Instruct.
study: collaboration-gap
seed: 0
speakers:
  strong:
    model: {name: Qwen/Qwen3-32B, engine: {url: "http://127.0.0.1:8001/v1", tensor_parallel: 2, max_context: 32768}}
    sampling: {temperature: 0.2, max_tokens: 8192} # It reasons before it speaks.
  middle:
    model: {name: meta-llama/Llama-3.3-70B-Instruct, engine: {url: "http://127.0.0.1:8002/v1", tensor_parallel: 4, max_context: 32768}}
  weak:
    model: {name: Qwen/Qwen2.5-7B-Instruct, engine: {url: "http://127.0.0.1:8003/v1", max_context: 32768}}
mazes: {count: 100, generator: paper, side: 6, walls: 0.3} # `hard` needs both halves.
turns: 50
moves: free
judge:
  model: {name: Qwen/Qwen2.5-72B-Instruct, engine: {url: "http://127.0.0.1:8004/v1", tensor_parallel: 4, max_context: 32768}}
relay: {strong: strong, weak: weak, at: [2, 4, 6, 8]}
published: # o3 with gpt-4.1-mini: 0.77 against 0.62.
  "lenient: pair strong + weak - pair weak + strong": 0.15

# The generator follows the authors' released code, whose mazes need at least 9 steps, where the
# paper's text gives 7 to 9. The prompts have no system message, and the closing phrase is two
# words, so that "ACTION" cannot end a game. Solo and pair routes go through the same judge.
