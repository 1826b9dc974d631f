"""The files in a run folder: checkpoints, metrics, status and saved models. Never imports TensorFlow."""
