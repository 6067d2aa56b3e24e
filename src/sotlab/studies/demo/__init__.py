"""The main job, small enough for two cores."""
