"""Sends messages through Telegram, Slack and Apprise."""
