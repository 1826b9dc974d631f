"""Sweeps: one ordinary launch for each combination of values."""
