"""`Plan.diff`: what training changed in a model, where, and whether that causes its gain."""
