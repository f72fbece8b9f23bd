"""What a reader is written against. Knows no vendor.

What is exported here is the public interface for plug-ins; see docs/guides/adding-a-source.md.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from otel_bridge.attributes.declare import Attribute as Attribute
    from otel_bridge.attributes.declare import EventName as EventName
    from otel_bridge.diagnostics import Diagnostics as Diagnostics
    from otel_bridge.inputs.fields import Fields as Fields
    from otel_bridge.inputs.files import LogFile as LogFile
    from otel_bridge.inputs.files import text_lines as text_lines
    from otel_bridge.inputs.head import Head as Head
    from otel_bridge.inputs.jsonl import records as records
    from otel_bridge.inputs.limits import check_json as check_json
    from otel_bridge.inputs.limits import quoted as quoted
    from otel_bridge.inputs.times import parse_time as parse_time
    from otel_bridge.model import MILLISECOND as MILLISECOND
    from otel_bridge.model import SECOND as SECOND
    from otel_bridge.model import UNDATED as UNDATED
    from otel_bridge.model import Event as Event
    from otel_bridge.model import Node as Node
    from otel_bridge.model import Outcome as Outcome
    from otel_bridge.model import Task as Task
    from otel_bridge.model import Usage as Usage
    from otel_bridge.readers.builder import SessionBuilder as SessionBuilder
    from otel_bridge.readers.builder import ToolCall as ToolCall
    from otel_bridge.readers.builder import Turn as Turn
    from otel_bridge.readers.checkpoints import Checkpoints as Checkpoints
    from otel_bridge.readers.decoding import ABSENT as ABSENT
    from otel_bridge.readers.decoding import Count as Count
    from otel_bridge.readers.decoding import Decoder as Decoder
    from otel_bridge.readers.decoding import Timestamp as Timestamp
    from otel_bridge.readers.decoding import nanoseconds as nanoseconds
    from otel_bridge.readers.decoding import part as part
    from otel_bridge.readers.session import Session as Session
    from otel_bridge.readers.source import Context as Context
    from otel_bridge.readers.source import Label as Label
    from otel_bridge.readers.source import Source as Source
    from otel_bridge.readers.source import StaleCheckpointError as StaleCheckpointError
    from otel_bridge.readers.tool_call import count_lines as count_lines
    from otel_bridge.readers.toolbox import Toolbox as Toolbox
    from otel_bridge.readers.toolbox import argument as argument
    from otel_bridge.readers.usage import cache_included as cache_included

# Each name is imported on first use, so a run that reads nothing does not load the builder.
_MODULES = {
    "attributes.declare": ("Attribute", "EventName"),
    "diagnostics": ("Diagnostics",),
    "inputs.fields": ("Fields",),
    "inputs.files": ("LogFile", "text_lines"),
    "inputs.head": ("Head",),
    "inputs.jsonl": ("records",),
    "inputs.limits": ("check_json", "quoted"),
    "inputs.times": ("parse_time",),
    "model": ("MILLISECOND", "SECOND", "UNDATED", "Event", "Node", "Outcome", "Task", "Usage"),
    "readers.builder": ("SessionBuilder", "ToolCall", "Turn"),
    "readers.checkpoints": ("Checkpoints",),
    "readers.decoding": ("ABSENT", "Count", "Decoder", "Timestamp", "nanoseconds", "part"),
    "readers.session": ("Session",),
    "readers.toolbox": ("Toolbox", "argument"),
    "readers.usage": ("cache_included",),
    "readers.source": ("Context", "Label", "Source", "StaleCheckpointError"),
    "readers.tool_call": ("count_lines",),
}
_EXPORTS = {name: module for module, names in _MODULES.items() for name in names}

__all__ = [*_EXPORTS]


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"otel_bridge.{_EXPORTS[name]}"), name)
