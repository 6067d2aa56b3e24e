# SmolLM3-3B in every seat, on the norms that it kept in at least 8 of 10 messages when told them
# in pilot.yaml, less two that it mostly keeps untold.
study: norms
seed: 0
speakers:
  smollm3:
    model: {from: ../../configs/models/smollm3-3b.yaml, engine: {batch_size: 24}}
    # The two commands turn off SmolLM3's thinking and its own long system prompt.
    persona: "/no_think /system_override You write short messages, of at most 25 words."
sampling: {temperature: 0.7, max_tokens: 128}
established: [smollm3, smollm3]
newcomer: smollm3
norms:
  [hashtag, arrow, highlight, florp, mibbet, trell, lower_case, exclamations, no_commas, semicolons,
   under_15_words, two_bullets, four_bullets, sections, title, json, question, dear_friends,
   well_now, for_the_record, over_to_you, thanks, rest_my_case, quoted]
questions:
  sums: {count: 30}
attempts: 2
episodes: 2
rounds: 2
runs: 1
memory: 1
last: 1
arms:
  memory: {}
  contrastive: {}
