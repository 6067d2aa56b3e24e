# Runs on two cores. It exercises the llm judge, and is too weak to be believed.
model:
  from: ../models/smollm2-135m.yaml
sampling: {max_tokens: 400}
window: 2000
instruments: [conversational]
