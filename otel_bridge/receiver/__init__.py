"""Takes the agents' own exports over OTLP, and writes them to files for ingest to read."""
