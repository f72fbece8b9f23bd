"""What each backend takes, reads and shows. Knows nothing of tasks."""
