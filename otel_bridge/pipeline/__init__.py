"""Wires sources, translation and delivery together."""
