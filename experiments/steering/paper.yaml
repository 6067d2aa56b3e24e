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

# How the study works, in this file and the others beside it.
#
# The search. A few problems are set aside to choose the direction, the dose and the gate.
# 1. The plain model answers them.
# 2. With `selection.sampled`, every setting is tried on those replies by log-probabilities alone.
#   The report maps the markers to expect, and the loss that is added to the other tokens.
# 3. Replies are sampled for the best few settings. The doses take turns in that list, and a setting
#   that adds over 0.3 nats of loss comes last.
# 4. The setting with the most sound replies that have a marker, minus its degenerate replies, wins.
#   Accuracy plays no part, unless it is `selection.metric`. The highest mean of a metric wins, so
#   to lower something, make the metric its opposite.
# 5. The report warns if these problems cannot tell the winner from its control. Without
#   `selection.recheck`, that p-value is multiplied by the number of settings sampled.
#
# The test. All arms answer the other problems, paired by problem and sampling seed. Its outcomes
# are `accuracy`, `marker_rate`, `fluent_marker_rate` (a marker in a sound reply), `marker_density`,
# `degenerate_rate`, `tokens`, `truncated_rate`, `repetition`, `log_perplexity` and your `metrics`.
# Without `outcomes`, the planned ones are `accuracy` and `fluent_marker_rate`, at the chosen dose
# against its random direction. Each control asks whether the effect is:
# - that of any vector of this norm: a random direction, new for each problem, at every dose;
# - special to this feature: other features of like density, and a difference of means;
# - that of the word: a prompted "Wait", and a forced one;
# - no more than a prompt can do: your `steering.instruction`;
# - that of a probe's timing: a gate that opens as often, at random;
# - that of more tokens: a vote of unsteered replies that spend as many, a cap on tokens, and
#   `steering.thinking_budgets`;
# - lost when the feature is removed: ablating it, other features, or a random direction;
# - noise: the unsteered model with another seed.
#
# Every control has the direction's gate. The word is forced at the gate's openings, as often as the
# direction added one in the search. With no gate it is forced once, where the reasoning ends. A
# vote is on the answer's value, a tie scores the mean of its sides, and it draws at least one
# sample.
#
# A reply is degenerate if it is empty, loops, or is word salad, which sotlab/features/word_order.py
# defines.
#
# With your own `outcomes`, the report keeps only those of the paper's measures that apply, and
# never its mediation. It has accuracy if a problem has an answer. It has markers and the difference
# of means if markers found or chose the direction, or you set or list them. It has the prompted and
# forced word if those markers include "wait", or you set `steering.word`. It has a judge's
# behaviours if you set a `judge`, `codebook`, `audit` or `explainer`, or list a label. The findings
# of `capability` start with that word, and leave out any problem that the search used.
