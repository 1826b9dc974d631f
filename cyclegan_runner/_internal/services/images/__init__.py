"""Finding, reading and writing image files. Never imports TensorFlow."""
