# One reasoning model, with its thinking on and off. It takes 22 minutes on two cores.
# 14 of the 32 thinking replies reached the budget, and were made to answer.
study: traces
seed: 0
sampling: {max_tokens: 896, thinking_budget: 512, top_p: 0.95}
speakers:
  thinking:
    model:
      from: ../../configs/models/smollm3-3b.yaml
      template_args: {enable_thinking: true}
  direct:
    model:
      from: ../../configs/models/smollm3-3b.yaml
      template_args: {enable_thinking: false}
problems:
  gsm8k: {count: 32}
pairs:
  thinking: {arm: thinking, control: direct}
judges:
  cues: {kind: cues}
