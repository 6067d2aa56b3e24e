"""Steering vectors: made from examples, calibrated, and kept in files."""
