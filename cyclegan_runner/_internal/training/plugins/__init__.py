"""Runs users' own Python files, and finds the files beside them that they import."""
