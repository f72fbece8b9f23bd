"""Reads back from a backend what a ledger says was delivered to it."""
