"""The steering playground: a local page on which to try features and vectors."""
