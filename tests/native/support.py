"""Builds invented exports, and finds the real ones."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from otel_bridge.otlp.values import key_values
from tests.support.data import corpus
from tests.support.otlp import plain
from tests.support.transcripts import SONNET, START, Transcript

EMAIL, SECRET = "dev@example.test", "private words"
# The files of each real pair, and its model calls, tool calls and four kinds of tokens.
PAIRS = {
    "claude-code": ("logs.jsonl", (3, 2, 6, 15586, 83679, 390)),
    "codex": ("logs.json", (2, 1, 468, 0, 2000, 112)),
    "gemini": ("logs.json", (2, 1, 468, 0, 2000, 144)),
    "qwen": ("logs.json", (2, 1, 468, 0, 2000, 112)),
    "copilot": ("traces.json", (2, 1, 468, 0, 2000, 112)),
}
each_agent = pytest.mark.parametrize("agent", PAIRS)


def capture(name):
    return corpus("").parent / "native" / name


def pair(agent):
    """The log and the export of one real run."""
    (folder,) = capture(agent).glob("pair-*")
    export = folder / PAIRS[agent][0]
    (log,) = set(folder.iterdir()) - {export}
    return log, export


class Export:
    """One session's records. Times are seconds after `start`."""

    def __init__(self, service, prefix, start=START, resource=None, **common):
        self.prefix, self.start, self.common = prefix, start, common
        self.resource = {"service.name": service, **(resource or {})}
        self.records = []

    def _time(self, second):
        return str(round((self.start + timedelta(seconds=second)).timestamp() * 1000) * 10**6)

    def _attributes(self, fields):
        named = {name.replace("__", "."): value for name, value in fields.items()}
        return plain(key_values(self.common | named))

    def event(self, name, at, **fields):
        bare = name if self.prefix == "claude_code." else self.prefix + name
        record = {"timeUnixNano": self._time(at), "body": {"stringValue": self.prefix + name}}
        record["attributes"] = self._attributes({"event.name": bare, **fields})
        self.records.append(("Logs", "logRecords", record))
        return self

    def span(self, name, start, end, id, parent=0, events=(), **fields):
        record = {"traceId": "ab" * 16, "spanId": f"{id:016x}", "name": self.prefix + name}
        record |= {"startTimeUnixNano": self._time(start), "endTimeUnixNano": self._time(end)}
        record |= {"parentSpanId": f"{parent:016x}", "attributes": self._attributes(fields)}
        record["events"] = [
            {"name": name, "timeUnixNano": self._time(at), "attributes": plain(key_values(about))}
            for name, at, about in events
        ]
        self.records.append(("Spans", "spans", record))
        return self

    def requests(self):
        """One for each record."""
        resource = {"attributes": plain(key_values(self.resource))}
        return [
            {f"resource{kind}": [{"resource": resource, f"scope{kind}": [{key: [record]}]}]}
            for kind, key, record in self.records
        ]

    def save(self, path):
        return save(path, self.requests())


def save(path, requests):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return path


class Interactive:
    """Claude Code's transcript and export of two prompts.

    In the first, a person allows a command after 20 seconds, and a title is made. In the second a
    subagent reads a file, and the person refuses an edit.
    """

    LOGGED = (6, 4, 18, 0, 2100, 60)
    ALL = (7, 4, 518, 0, 2100, 65)

    def __init__(self, session="s1", spans=False, email=EMAIL, **resource):
        self.session, self.spans, self._made = session, spans, 0
        who = {"session.id": session, "user.email": email}
        self.export = export = Export("claude-code", "claude_code.", resource=resource, **who)
        self.main = main = Transcript(session)

        main.user(SECRET)
        self._prompt("p1", 1, 26, 1)
        title = {"input_tokens": 500, "output_tokens": 5, "query_source": "generate_session_title"}
        export.event("api_request", 2, model="claude-haiku-4-5", duration_ms=900, **title)
        main.call("Bash", self.id("bash"), **self._request(2, 1)).result(self.id("bash"), after=23)
        self._tool("Bash", "bash", (2, 22, 25), 1, "accept", "user_temporary")
        main.answer(**self._request(26, 1)).close()

        main.user(SECRET, after=74)
        self._prompt("p2", 100, 109, 2)
        asked = {"subagent_type": "Explore", "prompt": SECRET}
        main.call("Agent", self.id("agent"), asked, **self._request(101, 2))
        self.agent = agent = main.subagent(f"a{session}").user(SECRET, after=0.1)
        explore = {"query_source": "agent:builtin:Explore"}
        agent.call("Read", self.id("read"), after=1.9, **self._request(103, 30, **explore))
        agent.result(self.id("read")).answer(**self._request(105, 30, **explore))
        self._tool("Read", "read", (103, 103, 104), 30, "accept", "config")
        main.result(self.id("agent"), detail={"agentId": f"a{session}"}, after=5)
        self._tool("Agent", "agent", (101, 101, 106), 2, "accept", "config", span=30)
        main.call("Edit", self.id("edit"), **self._request(107, 2))
        refusal = "The user doesn't want to proceed with this tool use."
        main.result(self.id("edit"), refusal, error=True, after=2).close()
        self._tool("Edit", "edit", (107, 109, 109), 2, "reject", "user_reject")

    def id(self, name):
        return f"toolu_01{self.session}{name}X"

    def _prompt(self, name, start, end, span):
        self.export.common["prompt.id"] = f"{self.session}{name}"
        self.export.event("user_prompt", start, prompt=SECRET)
        self._span("interaction", start, end, span, 0, user_prompt=SECRET)

    def _span(self, name, *place, **fields):
        if self.spans:
            prompt = self.export.common.pop("prompt.id")
            self.export.span(name, *place, **fields)
            self.export.common["prompt.id"] = prompt

    def _request(self, end, parent, query_source="repl_main_thread"):
        """Export a request, and return what the transcript has of it."""
        self._made += 1
        id, read = f"req_{self.session}_{self._made}", 100 * self._made
        told = {"model": SONNET, "request_id": id, "duration_ms": 800, "ttft_ms": 300}
        told |= {"input_tokens": 3, "cache_read_tokens": str(read), "output_tokens": 10}
        self.export.event("api_request", end, query_source=query_source, cost_usd=0.01, **told)
        self._span("llm_request", end - 0.8, end, 100 + self._made, parent, **told)
        tokens = {"input_tokens": 3, "cache_read_input_tokens": read, "output_tokens": 10}
        return {"requestId": id, "tokens": tokens}

    def _tool(self, name, id, times, parent, decision, source, span=None):
        (start, decided, end), span = times, span or 1000 + 10 * len(self.export.records)
        told = {"tool_name": name, "tool_use_id": self.id(id)}
        self.export.event("tool_decision", decided, decision=decision, source=source, **told)
        if decision == "accept":
            took = str((end - decided) * 1000)
            self.export.event("tool_result", end, duration_ms=took, tool_input=SECRET, **told)
        self._span("tool", start, end, span, parent, **told)
        self._span("tool.blocked_on_user", start, decided, span + 1, span, source=source)

    def save_log(self, folder):
        self.agent.save(folder, meta={"agentType": "Explore"})
        self.main.save(folder)
        return Path(folder)
