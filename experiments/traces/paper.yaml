# The corpus of Kim et al. (arXiv 2601.10825). Models load one at a time. DeepSeek-R1 and V3 need larger
# GPUs, and paper-671b.yaml adds them. Not run at this scale.
# Hardware: 1 node of eight 80 GB GPUs. Download: about 570 GB.
# Gated: meta-llama/Llama-3.3-70B-Instruct, meta-llama/Llama-3.1-8B-Instruct, and the dataset Idavidrein/gpqa.
study: traces
seed: 0
sampling: {temperature: 0.6, top_p: 0.95, max_tokens: 16384}
speakers:
  qwq:
    model: {name: Qwen/QwQ-32B, engine: &node {tensor_parallel: 8, max_context: 24576}}
  qwen:
    model: {name: Qwen/Qwen2.5-32B-Instruct, engine: *node}
  r1-llama:
    model: {name: deepseek-ai/DeepSeek-R1-Distill-Llama-70B, engine: *node}
  llama-70b:
    model: {name: meta-llama/Llama-3.3-70B-Instruct, engine: *node}
  llama-8b:
    model: {name: meta-llama/Llama-3.1-8B-Instruct, engine: *node}
pairs:
  qwq-qwen:
    arm: qwq
    control: qwen
    published: {from: published/qwq-qwen.yaml}
  distill-llama: {arm: r1-llama, control: llama-70b}
judges:
  paper: {from: ../../configs/judges/qwen2.5-72b.yaml, wording: paper}
  strict: {from: ../../configs/judges/qwen2.5-72b.yaml, wording: strict}
  cues: {kind: cues}
problems:
  bbh:
    count:
      boolean_expressions: 248
      causal_judgement: 173
      date_understanding: 195
      disambiguation_qa: 249
      formal_fallacies: 250
      geometric_shapes: 249
      hyperbaton: 247
      logical_deduction_three_objects: 249
      logical_deduction_five_objects: 244
      logical_deduction_seven_objects: 224
      movie_recommendation: 7
      navigate: 248
      object_counting: 247
      penguins_in_a_table: 143
      reasoning_about_colored_objects: 245
      ruin_names: 165
      salient_translation_error_detection: 249
      snarks: 146
      sports_understanding: 250
      temporal_sequences: 65
      tracking_shuffled_objects_three_objects: 57
      tracking_shuffled_objects_five_objects: 112
      tracking_shuffled_objects_seven_objects: 102
      web_of_lies: 72
  gpqa:
    # These sets are nested, and each question is asked once, so they give at most 546.
    count: {gpqa_diamond: 161, gpqa_main: 380, gpqa_extended: 474}
  math_hard:
    count:
      algebra: 286
      counting_and_probability: 110
      geometry: 117
      intermediate_algebra: 212
      number_theory: 134
      prealgebra: 182
      precalculus: 104
  musr:
    count: {murder_mysteries: 207, object_placements: 256, team_allocation: 247}
  ifeval: {count: 524}
  mmlu_pro: {count: 31} # Of each of 14 subjects. The paper has 432 in all.

# The analyses. A behaviour's prevalence is the share of traces that show it, and its rate is its
# count per 1,000 words. Each judge's findings share one Benjamini-Hochberg correction.
# - `prevalence`, `rate`, `personas` and `diversity` use the paper's regression over all models,
#   with problem fixed effects, log length, and errors clustered by problem. One voice has a
#   diversity of 0.
# - `equal_length` is prevalence, with the longer trace of each pair read in stretches as long as
#   the shorter one.
# - `balance` is the share of traces with both groups of roles, among those with either. It is not
#   adjusted for length.
# - `difficulty` is the slope of a reasoning model's rates on the judge's rating of complexity, and
#   on the other models' error rate.
# - `correctness` is the slope of accuracy on a behaviour's rate, within a problem.
# - `mediation` goes from the model through social and then cognitive behaviours to accuracy, and
#   through length, with a bootstrap over problems.
#
# Prevalence levels off as traces grow, and a straight line in log length does not. In the tests,
# models that differ only in length get a difference of over 0.1 from the regression, and none at
# equal length. The regression is linear, so with few problems, or lengths that hardly overlap, its
# estimate can pass 1.
#
# Unlike the paper's, the judge reads only the reasoning, length is in words of the judged text,
# diversity is not standardised, and all-MiniLM-L6-v2 embeds expertise. This judge is of one family
# with two of the speakers, so add another to check for that.
