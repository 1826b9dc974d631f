"""Layer 1, the bottom: the config, the log, files and processes. Never imports TensorFlow."""
