import json
from collections import Counter
from datetime import timedelta

from otel_bridge.model import SECOND, Node, Task
from tests.backends.server import eventually
from tests.support.data import SAMPLES
from tests.support.otlp import plain
from tests.support.run import cli

SWARM = SAMPLES / "ai-brain"
SWARM_DISPATCHES = {"success": 3, "failed": 1, "unknown": 1}
ALL_SIGNALS = ("--signals", "traces,metrics,logs")
CORPUS_TOKENS = {
    "input": 122_120,
    "cache_write": 4_444_389,
    "cache_read": 68_452_928,
    "output": 305_467,
}


def replay(*args, exit_code=0):
    result = cli("replay", *args)
    assert result.exit_code == exit_code, result.stdout + result.stderr
    return result


def assert_arrive(jaeger, spans):
    """Jaeger comes to hold each of these spans exactly once."""
    assert spans
    expected = Counter((span.trace, span.id) for span in spans)
    traces = {span.trace for span in spans}

    def stored():
        return Counter((trace, s["spanId"]) for trace in traces for s in jaeger.spans(trace))

    assert eventually(stored, lambda found: found >= expected) == expected


def assert_sums(prometheus, metric, by, expected):
    assert eventually(lambda: prometheus.sums(metric, by), expected.__eq__) == expected


def write_ledger(folder, project, start, endings):
    """An invented audit log with a one-dispatch task for each of "completed", "failed" or
    "fallback"; a dispatch that falls back then completes."""
    rows = []
    for number, ending in enumerate(endings):
        events = ["dispatch", ending] + ["completed"] * (ending == "fallback")
        for second, event in enumerate(events):
            rows.append(
                {
                    "trace_id": f"{project}-{number}",
                    "task_id": f"task-{project}-{number}",
                    "dispatch_id": "d1",
                    "agent_run_id": "d1-r1",
                    "parent_agent": "tech-lead",
                    "target_agent": "senior-dev",
                    "dispatch_level": "L2",
                    "pipeline": "bugfix",
                    "stage_id": "implement",
                    "workspace_root": project,
                    "event_type": event,
                    "event_outcome": "failed" if event == "failed" else "success",
                    "attempt": 1,
                    "created_at": (start + timedelta(seconds=second)).isoformat(),
                }
            )
    path = folder / project / "subagent-audit-log.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def send_gauges(prometheus, gauges):
    request = {"resourceMetrics": [{"scopeMetrics": [{"metrics": plain(gauges)}]}]}
    prometheus.http.post(f"{prometheus.otlp_endpoint}/v1/metrics", json=request).raise_for_status()


def at_work(second):
    """A task that has waited 700 seconds for a tool, with 80% of a five-hour limit used."""
    start = (second - 700) * SECOND
    call = Node("tool_call", "call", "shell", start, start, "unknown", incomplete=True)
    plan = {"agentic.plan.primary.used_percent": 80.0, "agentic.plan.primary.window_minutes": 300}
    return Task(
        Node("task", "task", "codex", start, start, "unknown", plan, [call]),
        "codex",
        "codex",
        start,
    )
