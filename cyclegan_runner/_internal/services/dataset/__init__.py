"""The data set: which files it has, which of them belong together, what they hold, and how they are read."""
