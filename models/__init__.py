"""Networks, and one file per method with its losses. No I/O, no ranks."""

from cyclegan_runner._internal.old_names import hand_over

hand_over(__name__)
