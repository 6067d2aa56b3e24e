# Runs on two cores. docs/judges.md has what it reaches.
model:
  from: ../models/smollm3-3b.yaml
  template_args: {enable_thinking: false}
mode: sentences
window: 1500
sampling: {max_tokens: 640}
instruments: [conversational, cognitive]
personas: false
complexity: false
