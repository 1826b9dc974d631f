"""Which networks update, and in what order."""
