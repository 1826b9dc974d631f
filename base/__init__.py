"""The training loop and the classes that a method extends. Knows nothing of GANs."""
