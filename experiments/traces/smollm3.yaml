# One reasoning model, with its thinking on and off. It runs on two cores.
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
