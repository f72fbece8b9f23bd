"""One call of `otel-bridge log KIND`.

Agents call this at every step, and building a typer command takes longer than all the rest of the
call. So these options, which come from the records' schemas, are parsed by argparse.
"""

import argparse
import json
import sys
from typing import Any, NoReturn

from otel_bridge.attributes import TABLE
from otel_bridge.audit.checks import InvalidRecordError
from otel_bridge.audit.schema import KINDS, Field
from otel_bridge.audit.writer import AuditLog, Kind, write
from otel_bridge.inputs.files import decode
from otel_bridge.inputs.limits import check_json, quoted
from otel_bridge.privacy.masking import mask

_DESCRIPTIONS = {
    "subagent": """Append one step in the life of a dispatch.

Example:
  otel-bridge log subagent --trace-id coupons-1 --task-id add-coupons \\
    --pipeline full-feature --stage-id plan --workspace-root "$PWD" \\
    --dispatch-id d1 --attempt 1 --agent-run-id d1-r1 --dispatch-level L2 \\
    --parent-agent cto --target-agent architect \\
    --event-type dispatch --event-outcome success""",
    "metric": """Add to a task's metric.

--stage-id starts a stage, and with --outcome ends it. --final-outcome ends the
task and promotes its metric to the project's folder and index.

Example:
  otel-bridge log metric --task-id add-coupons --stage-id plan --outcome success""",
    "decision": """Store a decision and add it to its task's trail.

Every type but routing, strategy, escalation and override needs --rationale and
--alternatives-considered.

Example:
  otel-bridge log decision --task-id add-coupons --decision-type fallback \\
    --decision "Route to senior-dev" --rationale "The project has no team" \\
    --alternatives-considered "Wait for onboarding\"""",
    "brain": """Append a knowledge-base event to its project's ledger.

Example:
  otel-bridge log brain --trace-id coupons-1 --task-id add-coupons \\
    --event-type kb_query --ladder-depth L1 --slug shop""",
}
# Where the attribute table's words are for a reader of traces, and would not help a writer.
_HELP = {
    "task_id": "The task, the same on all its records",
    "trace_id": "Your name for this episode of the task, the same on all its records",
    "task_type": "Such as feature or bug-fix",
    "target_repo": "The repository being changed",
    "stage_id": "The stage",
    "agent_run_id": "This run of the agent",
    "session_id": "Your agent session; taken from the environment if left out",
    "transcript_path": "That session's transcript; taken from the environment if left out",
    "notes": "Anything else worth keeping",
}
_METAVARS = {"int": "N", "number": "N", "boolean": "true|false", "time": "TIME", "word": "WORD"}
# Fields that are filled in for the caller, or that have an option under another name.
_JSON_ONLY = ("category", "entity_name", "namespace", "status", "tags", "feedback_loops.")


def _complain(*lines: str) -> None:
    """Print lines with their secrets masked, and with nothing that a terminal would act on."""
    for line in lines:
        shown = (letter if letter.isprintable() else ascii(letter)[1:-1] for letter in mask(line))
        sys.stderr.write("".join(shown) + "\n")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        _complain(f"{self.prog}: error: {message}")
        sys.exit(2)


def _help(field: Field) -> str:
    if field.type == "time":
        return "ISO 8601; stamped if left out"
    brief = TABLE[field.attribute].brief.replace(", as logged", "") if field.attribute else ""
    text = ", ".join(field.choices) or _HELP.get(field.name, brief)
    return text + "; repeat for each" * (field.type == "list")


def _parser(kind: Kind) -> argparse.ArgumentParser:
    parser = _Parser(
        f"otel-bridge log {kind}",
        usage="%(prog)s [OPTIONS] [-]",
        description=_DESCRIPTIONS[kind],
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument(
        "stdin", nargs="?", metavar="-", help="Read a JSON object from standard input too"
    )
    parser.add_argument(
        "--ledger-dir", metavar="DIR", help="Default: $OTEL_BRIDGE_LEDGER_DIR, or else ~/ai-brain"
    )
    required, optional, stage = map(
        parser.add_argument_group, ("required fields", "other fields", "fields of one stage")
    )
    for field in KINDS[kind] + (KINDS["stage"] if kind == "metric" else ()):
        if field.type == "records" or field.name.startswith(_JSON_ONLY):
            continue
        name = field.name.removeprefix("feedback_loop_metrics.").replace(".", "_")
        group = stage if field not in KINDS[kind] else required if field.required else optional
        # All are plain text here, so that one message can list every fault in the record.
        group.add_argument(
            f"--{name.replace('_', '-')}",
            dest=field.name,
            metavar=_METAVARS.get(field.type, "TEXT"),
            help=_help(field),
            action="append" if field.type == "list" else "store",
        )
    return parser


def piped_text() -> str:
    data = sys.stdin.buffer.read() if sys.stdin else b""
    # PowerShell pipes UTF-16.
    encoding = json.detect_encoding(data)
    return decode(data) if encoding == "utf-8" else data.decode(encoding, "replace")


def _piped_fields() -> dict[str, Any]:
    text = piped_text()
    try:
        check_json(text)
        fields = json.loads(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise InvalidRecordError([f"standard input is not one JSON object: {error}"]) from None
    if not isinstance(fields, dict):
        raise InvalidRecordError(["standard input must be one JSON object, {...}"])
    return fields


def call(kind: Kind, arguments: list[str]) -> int:
    """Write the record, and return the exit code."""
    parser = _parser(kind)
    fields = vars(parser.parse_args(arguments))
    folder, dash = fields.pop("ledger_dir", None), fields.pop("stdin", None)
    if dash not in (None, "-"):
        parser.error(f"{quoted(dash)} belongs to no option; put text with spaces in quotes")
    try:
        # An agent's shell may hold standard input open for ever, so options never wait on it.
        if dash or not (fields or (sys.stdin and sys.stdin.isatty())):
            fields = _piped_fields() | fields
        entry = write(AuditLog(folder).folder, kind, fields)
    except InvalidRecordError as error:
        _complain(
            f"Nothing was written. Correct this {kind} record and call again:",
            *(f"  {problem}" for problem in error.problems),
            "Give a field such as task_id as --task-id, or in JSON on standard input "
            f"(add - to use both). See {parser.prog} --help.",
        )
        return 2
    except OSError as error:
        _complain(f"The {kind} record could not be stored: {error}")
        return 1
    answer = {"status": "success", "entry_path": mask(str(entry.path))}
    if kind == "decision":
        answer["decision_id"] = entry.record["decision_id"]
    sys.stdout.write(json.dumps(answer) + "\n")
    return 0
