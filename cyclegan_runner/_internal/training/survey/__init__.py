"""Examines the data once, before a run starts, and chooses the keys that the user has left open."""
