# QwQ-32B minus Qwen2.5-32B-Instruct in Kim et al. (arXiv 2601.10825), from second-hand accounts.
question_answering: 0.459
perspective_shift: 0.378
conflict: 0.293
reconciliation: 0.344
extraversion: 0.253
agreeableness: 0.490
conscientiousness: -0.402
neuroticism: 0.825
openness: 0.268
expertise: 0.250
