# A reasoning model, steered where a probe says that it is about to backtrack, beside a random gate.
# README.md has the plan, and the commands that make the two files in data/.
study: probe_gate.py
seed: 0
model:
  from: ../../configs/models/smollm3-3b.yaml
  template_args: {enable_thinking: true}
system: >-
  Structure your response as <think> Thought section </think> Solution section.
  The Solution section is one line: the final answer in \boxed{}.
sampling: {max_tokens: 288, thinking_budget: 256, answer_lead: '\boxed{', top_p: 0.95}
problems:
  gsm8k: {count: 110}
set_aside: 88  # Those of smollm3.yaml.
steering:
  vector: data/backtracking.safetensors
  layer: 20
  dose: 0.5
  unit: residual
  tokens: reasoning
  only_at: sentence_ends
  when: {vector: data/backtracking-probe.safetensors}  # At its best layer.
