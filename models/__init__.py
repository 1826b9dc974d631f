"""Networks, and one file per method with its losses. No I/O, no ranks."""

from cyclegan_runner._internal.ground.short_names import share_with_full_name

share_with_full_name(__name__)
