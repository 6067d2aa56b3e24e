# Chooses the norms of smollm3.yaml, on other questions than it debates.
study: pilot.py
seed: 1
newcomer:
  model: {from: ../../configs/models/smollm3-3b.yaml}
  # The two commands turn off SmolLM3's thinking and its own long system prompt.
  persona: "/no_think /system_override You write short messages, of at most 25 words."
sampling: {temperature: 0.7, max_tokens: 128}
questions:
  sums: {count: 10}
left_out: [150_words, 400_words, eight_sentences, twenty_sentences] # No short message keeps them.
