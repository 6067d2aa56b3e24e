"""The built-in studies. Each `study.py` has the form of a user's own file."""
