"""Each topic asks the rows, and gives its sections of a report."""
