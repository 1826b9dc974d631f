"""Copies what a run writes to MLflow or Weights & Biases, from a process of its own."""
