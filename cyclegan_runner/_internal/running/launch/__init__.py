"""One launch of a run: where it starts from, and what it does before the first step and after the last."""
