"""Sparse autoencoders: train them, find a feature, turn a dose into a vector."""
