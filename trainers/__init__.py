"""Which networks update, and in what order."""

from cyclegan_runner._internal.old_names import hand_over

hand_over(__name__)
