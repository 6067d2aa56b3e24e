"""Functions for scripts and notebooks. `sotlab.__all__` names the public ones."""
