"""The networks, and one file for each method with its losses. Nothing here reads files or deals with ranks."""

from cyclegan_runner._internal.ground.short_names import share_with_full_name

share_with_full_name(__name__)
