"""Using a trained generator: translating, tiling, export and import."""
