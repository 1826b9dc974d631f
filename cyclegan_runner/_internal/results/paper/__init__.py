"""What goes into a paper: the table of test scores, and the figure."""
