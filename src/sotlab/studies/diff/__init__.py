"""The study `diff`."""
