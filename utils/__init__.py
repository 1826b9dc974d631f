"""The config, its schema, the errors and Telegram messages. Never imports TensorFlow."""

from cyclegan_runner._internal.ground.short_names import share_with_full_name

share_with_full_name(__name__)
