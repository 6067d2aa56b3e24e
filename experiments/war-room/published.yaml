# The author's own transcripts of all 12 series, coded again by the cues judge. No model runs.
# They are at github.com/elkandoussihoussam/WarRoom (CC BY 4.0). Put them in one file, a run to a line.
study: war-room
imported:
  A: &runs {path: data/group-chat/all_runs.jsonl.gz}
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
published:
  "cosine: A": 0.56
  "cosine: B": 0.85
  "cosine: C": 0.77
  "cosine: K1": 0.56
  "cosine: K2": 0.68
  "cosine: K3": 0.89
  "cosine: B - A": 0.29
  "cosine: C - A": 0.21
  "cosine: K3 - A": 0.33
