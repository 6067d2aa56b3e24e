# DeepSeek-R1 minus DeepSeek-V3 in Kim et al. (arXiv 2601.10825), from second-hand accounts.
# Conflict was not significant, and no figure for it is known.
question_answering: 0.345
perspective_shift: 0.213
reconciliation: 0.191
extraversion: 0.103
agreeableness: 0.297
conscientiousness: -0.291
neuroticism: 0.567
openness: 0.110
expertise: 0.179
