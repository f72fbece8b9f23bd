"""Functions of a task, such as its cost. Knows no vendor and no storage."""
