"""Commands for a Slurm cluster."""

COMMANDS = ()
