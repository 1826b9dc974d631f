"""From files and overrides to a checked config. Never imports TensorFlow."""

from cyclegan_runner._internal.ground.system.host import require_linux

require_linux()  # For a program that imports `utils.config` or the builders directly.
