"""`check --step`: real training steps that write no run, and what they say of the whole run."""
