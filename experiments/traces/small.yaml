# The whole study on two cores. No reasoning model is this small, so a prompt stands in for one.
study: traces
seed: 0
sampling: {max_tokens: 96}
speakers:
  prompted:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    instruction: Think aloud. Ask yourself questions, doubt your answers and correct them.
  plain:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
problems:
  countdown: {count: 12}
pairs:
  prompt: {arm: prompted, control: plain}
judges:
  cues: {kind: cues}
  paper: {from: ../../configs/judges/smollm2-135m.yaml, wording: paper, personas: false}
  strict: {from: ../../configs/judges/smollm2-135m.yaml, wording: strict, personas: false}
