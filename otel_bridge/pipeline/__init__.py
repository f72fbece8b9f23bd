"""Wires ingest, the history, export and reports into what the commands do."""
