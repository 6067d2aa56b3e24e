# What instruction tuning changed in SmolLM2-135M, on short questions.
study: diff
base: HuggingFaceTB/SmolLM2-135M
trained: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: experiments/diff/questions.txt
sampling: {temperature: 0.6, max_tokens: 24}
metrics: {ends: ending.py:ends}
causal: {layers: [14, 29], gates: 2, problems: 12}

# The plan, written before the run. The outcome is whether a reply ends within the limit, on 20
# held-out questions. We expect that:
# 1. a reply's first token, and the tokens after a sentence's end, hold more of the KL than of the
#   tokens;
# 2. the shift makes the base model end its turn more often than a random direction does, and the
#   Instruct model less often when it is taken away.
