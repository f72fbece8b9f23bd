"""What may be stored or may leave: content levels, and the masking of secrets."""
