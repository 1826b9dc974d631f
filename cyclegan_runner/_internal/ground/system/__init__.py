"""Files, processes and optional libraries."""
