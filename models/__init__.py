"""Networks, and one file per method with its losses. No I/O, no ranks."""
