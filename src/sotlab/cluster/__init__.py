"""Stages become Slurm jobs."""
