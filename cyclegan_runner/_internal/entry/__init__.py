"""Layer 6, the top: the ways in. Commands, the Python functions, sweeps, the web page and the Telegram bot."""
