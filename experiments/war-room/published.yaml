# The author's own transcripts of all 12 series, coded again by the cues judge. No model runs.
# They are at github.com/elkandoussihoussam/WarRoom (CC BY 4.0). Put them in one file, a run to a line.
study: war-room
imports:
  A: &runs data/group-chat/all_runs.jsonl.gz
  B: *runs
  C: *runs
  E: *runs
  F: *runs
  G: *runs
  H: *runs
  I: *runs
  J: *runs
  K1: *runs
  K2: *runs
  K3: *runs
published_cosines: {A: 0.56, B: 0.85, C: 0.77, K1: 0.56, K2: 0.68, K3: 0.89}
published:
  "cosine: B - A": 0.29
  "cosine: C - A": 0.21
  "cosine: K3 - A": 0.33
