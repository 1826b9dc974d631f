"""One reader for each kind of file. Each also writes a result in the form of its input."""
