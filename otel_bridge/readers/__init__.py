"""What a reader is written against. Knows no vendor."""
