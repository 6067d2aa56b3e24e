"""The lab from outside: its Python functions, and the checks of an install."""
