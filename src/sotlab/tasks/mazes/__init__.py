"""Mazes of which two partners each see half."""
