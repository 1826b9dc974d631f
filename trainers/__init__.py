"""The trainers, which say which of a method's networks are updated in a step, and in what order."""

from cyclegan_runner._internal.ground.short_names import share_with_full_name

share_with_full_name(__name__)
