"""Files as people keep them, turned into records. Knows no log format."""
