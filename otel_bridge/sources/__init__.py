"""The sources that are installed: our own, each a module with a `SOURCE`, and the plug-ins."""

from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import cast, get_args

from otel_bridge._version import __version__
from otel_bridge.attributes import EVENTS, TABLE, row_in
from otel_bridge.attributes.declare import LEVELS, Attribute, EventName
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import internal_error
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.inputs.limits import TOO_DENSE, TOO_LONG
from otel_bridge.model import Content
from otel_bridge.readers.plugins import FAULTS, Plugins, fault
from otel_bridge.readers.source import Confidence, Label, Source
from otel_bridge.sources.native.names import NATIVE
from otel_bridge.sources.otlp.names import OTLP

# Files are offered to the sources in this order. Where two sources hold the same call or hook
# firing, the earlier one keeps it.
_BUILT_IN = (
    *("claude-code", "codex", "cursor", "gemini", "qwen", "vscode", "copilot", "omp", "pi"),
    *("kilo", "opencode", "cline", "roo", "antigravity"),
    *("factory", "swarm", "observe", "harness", "project-init", NATIVE, OTLP),
)
# A fork of an agent is read by that agent's package, which has its Source under the fork's name.
_FORKS = {"omp": "pi", "kilo": "opencode", "roo": "cline"}
# A log of no program at all, with the keys that most logs have.
STRANGER = Path(__file__).with_name("stranger.jsonl")


@cache
def _plugins() -> Plugins:
    return Plugins(map(source, _BUILT_IN))


def names() -> tuple[str, ...]:
    """OTLP files only repeat what some log said, so they come last, after plug-ins too."""
    return (*_BUILT_IN[:-2], *_plugins().sources, NATIVE, OTLP)


@cache
def source(name: str) -> Source:
    """Import a source on first use, so that a run pays only for the formats it meets."""
    if name not in _BUILT_IN:
        return _plugins().sources[name]
    package = import_module(f"{__name__}.{_FORKS.get(name, name).replace('-', '_')}")
    return cast("Source", getattr(package, name.upper() if name in _FORKS else "SOURCE"))


def is_plugin(name: str) -> bool:
    return name not in _BUILT_IN


def installed(name: str) -> Source | None:
    return source(name) if name in names() else None


def failures() -> list[str]:
    """A sentence for each plug-in that did not load, or that works only in part."""
    return list(_plugins().failures)


def signature() -> str:
    """Changes whenever a file might be recognised or read differently."""
    versions = [(name, source(name).version) for name in names()]
    return f"{__version__} {versions} {_plugins().packages}"


@cache
def _own_rows() -> tuple[dict[str, Attribute], dict[str, EventName]]:
    """What the sources declare. Of two rows for one name, the earlier source's stands."""
    last_first = [source(name) for name in reversed(names())]
    return (
        {row.name: row for each in last_first for row in each.attributes},
        {row.name: row for each in last_first for row in each.events},
    )


def declared(name: str) -> Attribute | None:
    return row_in(TABLE, name) or row_in(_own_rows()[0], name)


def declared_event(name: str) -> EventName | None:
    return EVENTS.get(name) or _own_rows()[1].get(name)


def event_leaves(name: str, content: Content) -> bool:
    """Whether an event may leave at a level. The name of an undeclared one could be anything."""
    row = declared_event(name)
    return LEVELS.index(row.content if row else "full") <= LEVELS.index(content)


def _label(name: str, head: Head) -> Label | None:
    label = source(name).recognise(head)
    if label and not (
        isinstance(label, Label)
        and isinstance(label.keys, tuple | list)
        and isinstance(label.start, int)
        and label.confidence in get_args(Confidence)
    ):
        raise TypeError
    return label


@cache
def _claims_anything(name: str) -> bool:
    with suppress(*FAULTS):
        return bool(_label(name, Head(LogFile(str(STRANGER), str(STRANGER)))))
    return False


def _sureness(name: str, label: Label) -> int:
    """A source that claims any log comes last, however sure it says that it is."""
    return -1 if _claims_anything(name) else get_args(Confidence).index(label.confidence)


def recognise(head: Head, diagnostics: Diagnostics) -> tuple[str, Label] | None:
    """The source that is surest of a file, and its label for it. Of equals, the first."""
    # Asked first, as the others would each decode its lines, which are very long.
    if label := _label(NATIVE, head):
        return NATIVE, label
    if (label := _label(OTLP, head)) and label.confidence == "certain":
        return OTLP, label
    claims: list[tuple[str, Label]] = []
    settled = False
    for name in names():
        ours = name in _BUILT_IN
        # Tests show that our own sources leave each other's files alone.
        if ours and settled:
            continue
        try:
            label = _label(name, head)
        except FAULTS as error:
            if ours:
                cause = f"{internal_error(cast('Exception', error))}; {name} did not read this file"
                diagnostics.bad(head.file.name, 0, cause)
            else:
                diagnostics.remark(
                    f"The plug-in {name} failed in recognise ({fault(error)}), "
                    "so some of its logs may be missing."
                )
            continue
        if label:
            claims.append((name, label))
            settled |= label.confidence != "weak"
    if not claims:
        for problem in head.faults:
            if problem.cause.startswith((TOO_LONG, TOO_DENSE)):
                diagnostics.skip("files whose format could not be told")
                diagnostics.remark(f"The format of a file could not be told: {problem}.")
        return None
    if len(claims) == 1:
        return claims[0]
    best, second, *_ = sorted(claims, key=lambda claim: -_sureness(*claim))
    if _sureness(*best) == _sureness(*second):
        diagnostics.remark(f"Some files look like logs of {second[0]} too; {best[0]} read them.")
    return best
