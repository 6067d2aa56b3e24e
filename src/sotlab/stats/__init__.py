"""Findings and their intervals."""
