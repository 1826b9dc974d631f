"""The training loop, and the classes that a method extends. Nothing here is specific to GANs."""

from cyclegan_runner._internal.ground.short_names import share_with_full_name

share_with_full_name(__name__)
