"""The rewrite that swaps a network's layers at run time, and the fast layers that it swaps in."""
