# A reasoning model on two cores: a feature of an SAE trained on its own traces, and a difference of
# means beside it. The plan and the result are in README.md.
study: steering
seed: 0
model:
  from: ../../configs/models/smollm3-3b.yaml
  template_args: {enable_thinking: true}
# In place of a default of 230 tokens. Without the tags in it, the model does not think.
system: >-
  Structure your response as <think> Thought section </think> Solution section.
  The Solution section is one line: the final answer in \boxed{}.
sampling: {max_tokens: 416, thinking_budget: 256, answer_lead: '\boxed{', top_p: 0.95}
problems:
  gsm8k: {count: 88}
own_problems: 48
corpus: own
sae: {layer: 20, features: 1024, k: 16, tokens: 16000, context: 448, steps: 400}
scan: {tokens: 6000}
search: {route: gradient, candidates: 6, screen_tokens: 384}
selection:
  problems: 8
  features: 4
  doses: [0.25, 0.5, 1]
  sampled: 3
beside:
  means: {spans: own, at: before, count: 24}
steering:
  tokens: reasoning
  only_at: sentence_ends
  doses: {residual: []}
  multiples: [-1]
  controls: []
  reseeded: false
reread: false
judge: {instruments: [conversational, cognitive]}
