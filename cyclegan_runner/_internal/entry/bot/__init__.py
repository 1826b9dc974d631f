"""Answers commands from a Telegram chat, about the runs in a folder."""
