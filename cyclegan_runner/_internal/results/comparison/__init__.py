"""Runs side by side, as a table. Never imports TensorFlow."""
