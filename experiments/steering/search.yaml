# SmolLM2 on real text, with a search over layers, sizes, doses and gates. The text is not part of sotlab:
# put jinulee-v/reasoningflow's traces and Switchboard conversations in data/, as JSONL.
from: small.yaml
corpus:
  - data/DeepSeek-R1.jsonl
  - data/DeepSeek-V3.jsonl
  - data/QwQ-32B.jsonl
  - data/Qwen2.5-32B-Instruct.jsonl
  - data/switchboard.jsonl
sae: {tokens: 60000}
search:
  layers: [11, 15, 19]
  sizes: [1024, 3072]
  candidates: 8
problems:
  countdown: {count: 52}
selection:
  doses: [0.5, 1, 2]
  gates: [{only_at: sentence_ends}, {tokens: generated}]
  sampled: 6
  recheck: true
steering: {only_at: null}
explainer: null
