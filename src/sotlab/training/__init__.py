"""Priming and reinforcement learning with TRL, and the organism that calibrates it."""
