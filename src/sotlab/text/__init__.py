"""Reasoning and answer, sentences, and readers for users' files."""
