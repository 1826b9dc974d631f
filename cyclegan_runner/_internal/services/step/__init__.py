"""What the host and a compiled training step exchange, and the schedule behind it."""
