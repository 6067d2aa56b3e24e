"""Optimisation tasks with a visible and a hidden evaluator. A solution is data, never code."""
