"""What happens around the loop: starting, saving, reporting and watching a run."""
