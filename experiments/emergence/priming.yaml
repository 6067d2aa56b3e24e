# The five priming arms on the organism of small.yaml, whose pretraining and unprimed runs it reuses.
from: small.yaml
arms: [none, dialogue, monologue, format, matched]
priming: {problems: 400, examples: 192, validation: 32, epochs: 2, batch: 16, learning_rate: 3e-4}
