"""Judges that flag whole messages of a group chat."""
