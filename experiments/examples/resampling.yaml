# The calibration: in the organism, "wait" is known to lead to another try.
study: resampling.py
puzzles: 150
sampling: {temperature: 1, top_p: 1, max_tokens: 96}

# The shift is the total variation distance between the answers with a sentence kept and drawn
# again, and the gain is the difference in accuracy. Three guards follow the critique in
# AshimDhor/thought-anchors-position-control:
# - A problem is used only if its finished replies give different answers. 131 of these 150 do.
# - The control is the nearest plain sentence of the same trace, before and after in turn, since
#   late sentences matter less. It is never the one that states the answer.
# - The noise floor is the shift between two samples from the same cut.
#
# A sentence that is drawn again may come out the same, which shrinks both effects. The paper
# filters those by embedding, and this study does not. For a reasoning model, give `model`, and
# expect six times `continuations` long replies a problem.
