"""Sparse autoencoders: load or train them, scan them, find a feature, turn a dose into a vector."""
