"""One reader per log format, all of the shape in `base`."""

from importlib import import_module
from typing import cast

from otel_bridge.sources.base import Annotating, Source

# Files are offered to the sources, and then read, in this order. Where two sources hold the same
# call or hook firing, the earlier one keeps it.
NAMES = (
    "claude-code",
    "codex",
    "cursor",
    "factory",
    "swarm",
    "observe",
    "harness",
    "project-init",
)
ANNOTATING = ("factory", "project-init")


def source(name: str) -> Source:
    """Import a source on first use, so that a run pays only for the formats it meets."""
    return cast("Source", import_module(f"{__name__}.{name.replace('-', '_')}"))


def annotating(name: str) -> Annotating:
    return cast("Annotating", source(name))
