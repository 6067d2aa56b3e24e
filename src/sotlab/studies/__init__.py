"""Experiments: config to stages to tables to findings."""
