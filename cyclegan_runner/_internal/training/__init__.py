"""Layer 3: what the top-level `base`, `data_loader`, `models` and `trainers` share but do not export."""
