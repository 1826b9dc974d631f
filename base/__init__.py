"""The training loop and the classes that a method extends. Knows nothing of GANs."""

from cyclegan_runner._internal.old_names import hand_over

hand_over(__name__)
