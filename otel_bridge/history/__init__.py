"""What happened, and which task owns each call. Knows no vendor and no destination."""
