"""Small trees of work whose figures can be worked out in the head. Times are in seconds."""

from itertools import count

from otel_bridge.model import SECOND, Event, Node, Task, Usage
from otel_bridge.reports.calendar import Window
from otel_bridge.reports.kinds import Context, build
from otel_bridge.reports.work import Work
from tests.support import tasks as support

# Monday 2026-05-18, 00:00 UTC.
MONDAY = 1_779_062_400
DAY = 86_400
# Listed at $3 in, $3.75 cache write, $0.30 cache read and $15 out, per million tokens.
SONNET = "claude-sonnet-4-5"
_keys = count()


def _attributes(given):
    """task__type=... stands for agentic.task.type."""
    return {f"agentic.{key.replace('__', '.')}": value for key, value in given.items()}


def at(seconds):
    return round((MONDAY + seconds) * SECOND)


def event(name, time=0, **given):
    return Event(f"agentic.{name}", at(time), _attributes(given))


def node(role, name, start, end, *below, outcome="success", error=None, **given):
    made = Node(role, f"key{next(_keys)}", name, at(start), at(end), outcome, _attributes(given))
    made.children = [item for item in below if isinstance(item, Node)]
    made.events = [item for item in below if isinstance(item, Event)]
    if error:
        made.outcome, made.error_type = "failed", error
    return made


def tool(name, start, end, *below, **given):
    return node("tool_call", name, start, end, *below, **given)


def agent(name, start, end, *below, **given):
    return node("dispatch", name, start, end, *below, **given)


def stage(name, start, end, *below, **given):
    return node("stage", name, start, end, *below, **given)


def chat(start, end, model=SONNET, **tokens):
    made = node("model_call", model, start, end)
    made.usage = Usage(**tokens) if tokens else None
    return made


def prepared(root, source="claude-code", content="audit"):
    made = Task(root, source, source, root.end, workflow=source in ("swarm", "factory"))
    support.prepared(made, content)
    return made


def task(start, end, *below, name="main", source="claude-code", content="audit", **given):
    return prepared(node("task", name, start, end, *below, **given), source, content)


def audit(start, end, *below, name="feature", **given):
    return task(start, end, *below, name=name, source="swarm", **given)


def report(kind, *tasks, since=0, **context):
    return build(kind, Work.of(tasks).within(Window(since)), Context(**context)).report.to_dict()


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]
