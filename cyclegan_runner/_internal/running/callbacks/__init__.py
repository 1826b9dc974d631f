"""The built-in callbacks, which write the run folder and show progress."""
