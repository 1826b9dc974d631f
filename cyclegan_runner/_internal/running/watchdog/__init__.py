"""The process that outlives a run to say how it ended. Never imports TensorFlow."""
