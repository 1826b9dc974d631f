"""Runs a launch, and after a crash runs it again from the newest checkpoint. Never imports TensorFlow."""
