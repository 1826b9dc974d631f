"""Files: run folders, checkpoints and images. Never imports TensorFlow."""
