# The run of Kim et al. (arXiv 2601.10825). Not run at this scale.
# Hardware: 1 node of eight 80 GB GPUs. Download: about 160 GB.
# Gated: none.
study: steering
seed: 0
model:
  from: ../../configs/models/r1-distill-llama-8b.yaml
  engine: {tensor_parallel: 2}
sampling: {temperature: 0.6, top_p: 0.95, max_tokens: 4096}
sae:
  from: ../../configs/saes/llama-scope-r1-l15.yaml
corpus: DKYoon/SlimPajama-6B # A sample of the text that the SAE was trained on.
scan: {tokens: 20000000, contexts: 50, batch: 16384, shards: 8}
search: {feature: 30939, screen_tokens: 4096}
problems:
  countdown: {source: Jiayi-Pan/Countdown-Tasks-3to4, count: 1088} # 1,024 after the selection.
selection: {problems: 64, doses: [10], unit: raw} # One dose, so nothing is chosen.
steering:
  # The paper's s is -10, -5, 5 and 10, in a unit that it does not state. Each reading:
  doses:
    raw: [
      -10, -5, 5, 10, # sae-lens's W_dec, with the scale of 5.5293 folded in
      -55.293, -27.647, 27.647, 55.293, # the checkpoint's own column
      -24.97, -12.49, 12.49, 24.97, # Neuronpedia's activations, whose maximum is 5.906
    ]
    norm: [-10, -5, 5, 10] # a direction of unit length
  other_gates: # The paper steers every token. This repeats each dose where a marker could follow.
    gated: {tokens: reasoning, only_at: sentence_ends}
  matched_features: 300
judge:
  from: ../../configs/judges/qwen2.5-72b.yaml
  instruments: [conversational, cognitive]
  personas: false
rating: {features: 32768}
explainer:
  model:
    name: Qwen/Qwen2.5-72B-Instruct
    engine: {tensor_parallel: 8, max_context: 16384}
  features: 32768
  contexts: 20
published:
  "accuracy: feature at 10 raw - unsteered": 0.277
  "accuracy: feature at -10 raw - unsteered": -0.033
  "count_question_answering: feature at 10 raw - unsteered": 2.199
  "count_perspective_shift: feature at 10 raw - unsteered": 1.160
  "count_conflict: feature at 10 raw - unsteered": 1.062
  "count_reconciliation: feature at 10 raw - unsteered": 0.423
  "count_verification: feature at 10 raw - unsteered": 5.815
  "count_backtracking: feature at 10 raw - unsteered": 0.881
  "count_subgoal: feature at 10 raw - unsteered": 0.621
  "count_backward_chaining: feature at 10 raw - unsteered": 0.809
  "coverage_personality: feature at 10 raw - unsteered": 315.9
  "coverage_expertise: feature at 10 raw - unsteered": 391.3
  mediation.direct: 0.228
  mediation.second: 0.066
