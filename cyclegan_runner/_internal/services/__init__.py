"""Layer 2: image files, devices, fast layers, messages, the run folder and downloads."""
