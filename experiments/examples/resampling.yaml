# The calibration: in the organism, "wait" is known to lead to another try.
study: resampling.py
puzzles: 150
sampling: {temperature: 1, top_p: 1, max_tokens: 96}
