# The author's own transcripts of series A, B and G, coded again by the cues judge. No model runs.
# They are at github.com/elkandoussihoussam/WarRoom (CC BY 4.0). Put them in data/group-chat/, a row a message.
study: war-room
imports:
  mixed: data/group-chat/mixed.jsonl
  clones: data/group-chat/clones.jsonl
  mixed_english: data/group-chat/mixed_english.jsonl
published_cosines: {mixed: 0.56, clones: 0.85}
published:
  "cosine: clones - mixed": 0.29
