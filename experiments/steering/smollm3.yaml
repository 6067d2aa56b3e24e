# A reasoning model on two cores: a feature of an SAE trained on its own traces, and a difference of
# means beside it. README.md has the result, and the plan is below.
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

# The plan, fixed before the held-out problems were run. Of 88 problems of GSM8K (Cobbe et al.,
# 2021), 48 give the traces that the SAE and the difference of means learn from, 8 choose the
# feature and the dose, and 32 are held out. The feature, the difference of means and a random
# direction each run at the chosen dose and at its opposite, with equal norms. The planned findings
# are accuracy and sound replies with a marker, for the feature at the chosen dose against the
# random direction. The outcomes below are reported whatever they show. The test is run once, and
# nothing is changed after it.
#
# The run took 80 minutes on one core of an AMD EPYC, in int8. It chose feature 755, at a dose of
# 0.5. The SAE explains 59% of the variance, and is from the trainer of commit 66e0a95, so a rerun
# will choose another feature. With the feature, accuracy was 34%, and no reply looped. Behaviours
# are per 1,000 words, by `cues`. Its rules for conflict and backtracking look for "wait", so those
# rows are not independent of the markers.
#
#   At +0.5                  Random  Feature minus random    Means minus random
#   Question and answer      1.2     +4.1 [+2.0, +6.2]       +2.6 [+0.7, +4.5]
#   Perspective shift        0.3     +1.8 [+0.2, +3.3]       +2.4 [+0.6, +4.2]
#   Conflict                 0.8     +3.6 [+1.9, +5.4]       +4.1 [+1.9, +6.3]
#   Verification             2.4     +2.4 [+0.1, +4.8]       +5.2 [+2.6, +7.9]
#   Backtracking             2.0     +7.2 [+4.4, +10.1]      +7.3 [+4.6, +10.1]
#   Subgoal                  20.7    -7.0 [-9.6, -4.4]       -4.5 [-8.3, -0.7]
#   Tokens                   276     +26 [+5, +48]           +22 [+3, +42]
#
#   At -0.5                          Feature minus random    Means minus random
#   Replies with a marker            -22 [-44, +3]           -22 [-44, 0]
#   Markers per 1,000 words          -3.1 [-5.2, -0.9]       -3.6 [-5.5, -1.6]
#   Question and answer              -0.9 [-2.2, +0.3]       -0.7 [-1.8, +0.4]
#   Perspective shift                +0.3 [-0.1, +0.8]       +0.2 [-0.2, +0.6]
#   Conflict                         -0.6 [-1.8, +0.5]       -0.3 [-1.2, +0.6]
#   Verification                     +0.6 [-0.7, +1.9]       -1.2 [-3.6, +1.3]
#   Backtracking                     -1.0 [-2.6, +0.7]       -1.4 [-2.7, -0.1]
#   Subgoal                          -2.4 [-5.4, +0.4]       -3.6 [-6.5, -0.9]
#   Tokens                           +2 [-13, +16]           +5 [-13, +22]
#   Accuracy                         +6 [-18, +26]           +12 [-9, +32]
