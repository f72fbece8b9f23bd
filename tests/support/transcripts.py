"""Builds invented Claude Code transcripts."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2026, 5, 20, 10, tzinfo=UTC)
SONNET = "claude-sonnet-4-6"


def usage(output=10, **more):
    return {"input_tokens": 3, "cache_read_input_tokens": 100, "output_tokens": output, **more}


def text(words):
    return {"type": "text", "text": words}


class Transcript:
    """Each record comes `after` seconds later than the one before it."""

    def __init__(self, session="s1", agent=None, start=START, **common):
        self.name, self.now, self.records = agent or session, start, []
        self.common = {"sessionId": session, "cwd": "/home/dev/src/shop", "version": "2.1.140"}
        self.common |= {"isSidechain": bool(agent), **({"agentId": agent} if agent else {})}
        self.common |= common

    def subagent(self, agent, **common):
        return Transcript(self.common["sessionId"], agent, self.now, **common)

    def add(self, kind, after=1, **fields):
        self.now += timedelta(seconds=after)
        record = {
            "parentUuid": self.records[-1].get("uuid") if self.records else None,
            **self.common,
            "type": kind,
            "uuid": f"{self.name}-{len(self.records)}",
            "timestamp": self.now.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            **fields,
        }
        self.records.append(record)
        return self

    def user(self, content="Add coupons", **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def assistant(self, *blocks, id=None, model=SONNET, stop=None, tokens=None, **fields):
        message = {
            "id": id or f"msg_{self.name}_{len(self.records)}",
            "role": "assistant",
            "model": model,
            "content": list(blocks),
            "stop_reason": stop,
            "usage": tokens or usage(),
        }
        return self.add("assistant", message=message, **fields)

    def answer(self, words="Done", **fields):
        return self.assistant(text(words), stop="end_turn", **fields)

    def call(self, tool, id, given=None, **fields):
        block = {"type": "tool_use", "id": id, "name": tool, "input": given or {}}
        return self.assistant(block, stop="tool_use", **fields)

    def result(self, id, content="ok", error=False, detail=None, **fields):
        block = {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": error}
        return self.user([block], toolUseResult=detail or {}, **fields)

    def tool(self, tool, id, given=None, **result):
        return self.call(tool, id, given).result(id, **result)

    def close(self):
        return self.add("system", after=0, subtype="turn_duration")

    def turn(self, tools=1):
        """A whole task: a root, `tools` tool calls, and one model call more than that."""
        self.user()
        for _ in range(tools):
            self.tool("Read", f"toolu_{self.name}_{len(self.records)}")
        return self.answer().close()

    def bytes(self):
        return "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in self.records).encode()

    def save(self, folder, name=None, meta=None):
        session, agent = self.common["sessionId"], self.common.get("agentId")
        usual = f"{session}/subagents/agent-{agent}.jsonl" if agent else f"{session}.jsonl"
        path = Path(folder) / (name or usual)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.bytes())
        if meta:
            path.with_suffix(".meta.json").write_text(json.dumps(meta))
        return path


def history(folder, sessions=3, turns=2, tools=1):
    """Write finished sessions a day apart, and return how many spans they make."""
    for number in range(sessions):
        session = Transcript(f"s{number}", start=START + timedelta(days=number))
        for _ in range(turns):
            session.turn(tools)
        session.save(folder)
    return sessions * turns * (2 + 2 * tools)
