"""Configuration, errors and notification channels. Never imports TensorFlow."""
