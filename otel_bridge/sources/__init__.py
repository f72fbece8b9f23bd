"""The sources that are installed, each a module with a `SOURCE`."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import cast

from otel_bridge._version import __version__
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.head import Head
from otel_bridge.readers.source import Label, Source

# Files are offered to the sources in this order. Where two sources hold the same call or hook
# firing, the earlier one keeps it.
_BUILT_IN = (
    *("claude-code", "codex", "cursor", "gemini", "qwen", "copilot", "pi", "opencode"),
    *("factory", "swarm", "observe", "harness", "project-init"),
)


def _module(name: str) -> str:
    return f"{__name__}.{name.replace('-', '_')}"


@cache
def names() -> tuple[str, ...]:
    return tuple(name for name in _BUILT_IN if find_spec(_module(name)))


def source(name: str) -> Source:
    """Import a source on first use, so that a run pays only for the formats it meets."""
    return cast("Source", import_module(_module(name)).SOURCE)


def failures() -> list[str]:
    """A sentence for each plug-in that did not load."""
    return []


def signature() -> str:
    """Changes whenever a file might be recognised or read differently."""
    return f"{__version__} {names()}"


def recognise(head: Head, diagnostics: Diagnostics) -> tuple[str, Label] | None:
    """The first source that claims a file, and its label for it."""
    for name in names():
        if label := source(name).recognise(head):
            return name, label
    return None
