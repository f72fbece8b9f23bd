"""Finds logs, reads what changed in them, and adds it to a history. Knows no destination."""
