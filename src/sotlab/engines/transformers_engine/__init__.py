"""transformers, for machines with no GPU."""
