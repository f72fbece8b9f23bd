"""Recording work as it happens, in place of replaying it."""
