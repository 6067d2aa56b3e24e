"""Reinforcement learning with TRL, and the organism that calibrates it."""
