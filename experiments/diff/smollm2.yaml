# What instruction tuning changed in SmolLM2-135M, on short questions.
study: diff
base: HuggingFaceTB/SmolLM2-135M
trained: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: experiments/diff/questions.txt
sampling: {temperature: 0.6, max_tokens: 24}
metrics: {ends: ending.py:ends}
causal: {layers: [14, 29], gates: 2, problems: 12}
