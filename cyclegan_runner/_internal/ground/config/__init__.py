"""From files and overrides to a checked config. Never imports TensorFlow."""
