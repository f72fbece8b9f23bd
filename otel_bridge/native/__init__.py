"""Sending beside an agent's own export: each call once, and the past under its own names."""
