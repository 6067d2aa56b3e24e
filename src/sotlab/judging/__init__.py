"""Codebooks, and the judges that apply them to traces."""
