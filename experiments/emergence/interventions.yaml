# Does doubt cause the organism's gain? It reuses the pretraining and the unprimed runs of small.yaml.
from: small.yaml
arms: [none]
interventions:
  penalty: {penalise: doubt}
  ban: {ban: [wait]}
  idle_ban: {ban: [<think1>]} # The dialogue form, which adds nothing to a search.
