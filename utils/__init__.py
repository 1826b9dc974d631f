"""The config, its schema, the errors and Telegram messages. Never imports TensorFlow."""

from cyclegan_runner._internal.old_names import hand_over

hand_over(__name__)
