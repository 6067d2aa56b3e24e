# A reasoning model, steered where a probe says that it is about to backtrack, beside a random gate.
# README.md has the result. The plan, and the commands that make the two files in data/, are below.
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

# The vector and the probe come from the 48 traces of smollm3.yaml, read as raw text, at the token
# before each sentence that `cues` labels as backtracking:
#
#   sotlab classify runs/smollm3/tables/own-replies.parquet --out data/labels
#   SPANS="HuggingFaceTB/SmolLM3-3B dtype=int8 --spans data/labels --label backtracking --at before"
#   sotlab vector $SPANS --layer 20 --out data/backtracking.safetensors
#   sotlab probe $SPANS --layer 8 --layer 12 --layer 16 --layer 20 \
#     --out data/backtracking-probe.safetensors
#
# The plan, fixed before the one run. The planned finding is markers per 1,000 words, behind the
# probe's gate minus the random gate, in either direction. The probe's AUC, the tokens steered,
# accuracy and both arms against the unsteered one are reported whatever they show. There is no
# random direction, so this tests the gate and not the vector. With 22 problems, a difference of
# about 7 markers, or 40 points of accuracy, would show four times in five.
#
# The run took 17 minutes on one core of an AMD EPYC. The probe of layer 20 was chosen on the
# training problems, and its AUC is from 9 others, where the token alone gets 0.78 and shuffled
# labels 0.47. It opened at 14% of sentence ends. The two gates steered 2.3 and 2.1 tokens a reply,
# and added +1.4 [-0.8, +3.5] and +2.0 [-0.5, +4.5] markers to the unsteered model's 7.0. Accuracy
# differed between them by 0 points [-25, +25]. 62 of the 66 replies reached the thinking budget.
