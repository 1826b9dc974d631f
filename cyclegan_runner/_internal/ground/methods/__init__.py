"""What the runner knows of each method and network without loading TensorFlow. Each method has a file."""
