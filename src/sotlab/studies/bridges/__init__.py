"""Experiments that join steering, RL and the protocols."""
