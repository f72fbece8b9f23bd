"""What the readers of exports, the history and the receiver must agree on."""

from typing import Final

from otel_bridge.model import ids

NATIVE: Final = "native"
# The sources whose agents have an export that is read.
EXPORTING: Final = ("claude-code", "codex", "gemini", "qwen", "copilot")
# The folder in the state folder that `watch --listen` writes to.
RECEIVED: Final = "received"

# Which accounts tell of a span: EXPORT, BOTH, or nothing for the log alone.
ACCOUNT: Final = "otel_bridge.account"
EXPORT: Final = "export"
BOTH: Final = "both"
# The id that a span of a log has in the export, under which a destination may have got it.
EXPORT_ID: Final = "otel_bridge.export.span_id"
PURPOSE: Final = "agentic.call.purpose"
VENDOR_COST: Final = "agentic.cost.vendor_usd"
METRICS_COST: Final = "agentic.session.exported_cost_usd"
SESSION_COST: Final = "agentic.session.vendor_cost_usd"

NOT_REPLAYED: Final = (
    "The OTLP files that otel-bridge wrote are not replayed. They are for otel-bridge send."
)
# Begins each remark that says why the files of one log gave no task at all.
NO_TASKS: Final = "Some OTLP files"


def run_of(source: str, session: str | None) -> str:
    """The `run` of each task of a session's export, by which the history finds them."""
    return f"export:{source}:{session}"


def received_name(source: str, session: str | None) -> str:
    """The file that `watch --listen` keeps a session's export in. Its id may be any text."""
    return f"{source}-{ids.span_id(run_of(source, session)).hex()}.jsonl"
