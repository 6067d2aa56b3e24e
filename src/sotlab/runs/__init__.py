"""Configs, the run folder, stages and the journal."""
