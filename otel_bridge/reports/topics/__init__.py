"""Each topic counts tasks as they pass, and then gives its sections of a report."""
