"""What the bridge needs of the machine: private files, SQLite and worker processes."""
