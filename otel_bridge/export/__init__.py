"""Batching, transports, files, the fallback and the ledger. Knows no vendor."""
