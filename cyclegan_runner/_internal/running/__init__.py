"""Layer 5: a launch from start to end, and the processes that watch and restart it."""
