# The runs of Kim et al. (arXiv 2601.10825). Not run at this scale. Their checkpoints take 400 GB.
# Hardware: 1 node of eight 80 GB GPUs. Download: about 220 GB.
# Gated: meta-llama/Llama-3.2-3B.
study: emergence
seed: 0
models:
  qwen: {name: Qwen/Qwen2.5-3B, chat_template: plain}
  llama: {name: meta-llama/Llama-3.2-3B, chat_template: plain}
task: {name: countdown, numbers: [3, 4], train: 32000, test: 1024}
arms: [none, dialogue, monologue, format, matched]
seeds: 3
rl: {steps: 250, problems_per_step: 128, rollouts: 4, max_tokens: 1024, learning_rate: 1e-6, kl: 0.001}
evaluation: {every: 10}
priming:
  teacher:
    model:
      name: Qwen/Qwen2.5-32B-Instruct
      engine: {tensor_parallel: 8, max_context: 4096}
  problems: 4000
  examples: 500
  validation: 100
  merge_turns: [llama]
hardware: {processes: 8, fsdp: true}
keep: {last: 1, optimizer: false} # With it, 30 runs would keep 1 TB more.
judge:
  from: ../../configs/judges/qwen2.5-72b.yaml
  instruments: [conversational, cognitive]
judged_problems: 128
threshold: 0.3
compare_at: [40, 70, 150]
published:
  "qwen.correct: none - step 0": 0.58
  "qwen.step_40: dialogue - monologue": 0.10
  "llama.step_70: dialogue - monologue": 0.06
  "llama.step_150: dialogue - monologue": 0.22

# How the study works, in this file and the others beside it.
#
# Problems. The held-out ones are drawn first. No training problem has the same question as one of
# them or, in Countdown, the same numbers in any order.
#
# The reward. No judge has a part in it. The format is a closed block of working, and then one
# answer block. The working may be in <think>, or in a dialogue's <conversation>, <persona1> and
# <think1> tags. The answer may be in <answer>, <group_solution> or <group_consensus>. A dialogue is
# graded as if its turns were one think block, so the same words earn the same in either form. A
# rollout that is cut off counts only if it had marked its answer. The arm `shuffled` deals each
# step's rewards out at random among each process's rollouts, to show what updates with no signal
# do.
#
# Priming. A dialogue has 2 to 4 personas. Choose a teacher that does not reason in a think block
# itself. All arms learn from the same problems: one is kept only if each of its forms is correct,
# well formed and within `priming.context`. Adding `matched` therefore changes the other arms'
# examples, and they are trained again. A row of `priming.pairs` has a `dialogue`, `monologue` or
# `matched`, and gives its problem as `numbers` and `target`, or as a `question` with a `grader` and
# that grader's fields. Rows about one problem are joined, the teacher writes any form that is
# missing, and held-out problems are dropped.
#
# The analysis. Intervals are Student's t over seeds, with arms paired by seed, so they cover the
# randomness of training and not the choice of problems. Accuracy is that on held-out problems, and
# is never the reward. Arms are compared by the mean height of its curve, over steps and over equal
# tokens, by the steps needed to reach `threshold`, and at single steps. Behaviours are counted in
# everything before the answer block, leaving out tags, and `cues` counts personas only where tags
# or names mark them. `feature` needs `keep.every`, and each kept checkpoint reads its own traces.
# `outcomes` may be `accuracy`, `reward`, `tokens`, your `metrics`, a label's `count_` or `rate_`, a
# protocol's `episode_NAME`, or `probe_NAME_policy`, `_frozen` and `_gap`.
