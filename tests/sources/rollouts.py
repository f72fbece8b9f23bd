"""Invented Codex rollouts, in the shapes of real ones."""

import json
import zlib
from datetime import UTC, datetime, timedelta

from tests.sources.reading import write

START = datetime(2026, 6, 1, 9, tzinfo=UTC)


def stamp(second):
    moment = START + timedelta(seconds=second)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def uuid(name, second=None):
    """A version 7 id made at that second, or without one a version 4 id, which tells no time."""
    tail = f"8000-{zlib.crc32(name.encode()):012x}"
    if second is None:
        return f"00000000-0000-4000-{tail}"
    time = f"{round((START.timestamp() + second) * 1000):012x}"
    return f"{time[:8]}-{time[8:]}-7000-{tail}"


def tokens(input, cached, output):
    return {
        "input_tokens": input,
        "cached_input_tokens": cached,
        "output_tokens": output,
        "reasoning_output_tokens": 0,
        "total_tokens": input + output,
    }


def spawned_by(parent, **more):
    return {"source": {"subagent": {"thread_spawn": {"parent_thread_id": parent.id, **more}}}}


class Rollout:
    """Each step takes a second. `ids` is how turns are named: "v7", "v4", "numbers" or "none"."""

    def __init__(self, name="main", at=0, ids="v7", **header):
        self.name, self.now, self.ids = name, at, ids
        self.id = uuid(name, at if ids == "v7" else None)
        self.records, self.total, self.turns, self.turn_id = [], (0, 0, 0), 0, None
        fields = {"cwd": "/home/dev/shop", "cli_version": "0.130.0", "source": "cli"}
        fields |= {"model_provider": "openai", "git": {"branch": "main"}}
        self.add("session_meta", 0, id=self.id, timestamp=stamp(at), **fields | header)

    def add(self, envelope, after=1, /, **payload):
        self.now += after
        self.records.append({"timestamp": stamp(self.now), "type": envelope, "payload": payload})
        return self

    def event(self, type, after=1, **payload):
        return self.add("event_msg", after, type=type, **payload)

    def item(self, type, after=1, **payload):
        return self.add("response_item", after, type=type, **payload)

    def done(self, type, **item):
        return self.event("item_completed", item={"type": type, **item})

    def message(self, role, text, after=1):
        return self.item("message", after, role=role, content=[{"type": "text", "text": text}])

    def begin(self, mode="default", model="gpt-5.4"):
        self.now, self.turns = self.now + 1, self.turns + 1
        name = f"{self.name}{self.turns}"
        named = {"v7": uuid(name, self.now), "v4": uuid(name), "numbers": str(self.turns)}
        self.turn_id = named.get(self.ids)
        if self.turn_id:
            self.event("task_started", 0, turn_id=self.turn_id, collaboration_mode_kind=mode)
        return self.add("turn_context", 0, turn_id=self.turn_id, model=model, effort="high")

    def prompt(self, text="Add a coupon field", **settings):
        return (
            self.begin(**settings).message("user", text, 0).event("user_message", 0, message=text)
        )

    def count(self, input=1000, cached=0, output=100, after=0):
        self.total = tuple(map(sum, zip(self.total, (input, cached, output), strict=True)))
        info = {"total_token_usage": tokens(*self.total)}
        info["last_token_usage"] = tokens(input, cached, output)
        return self.event("token_count", after, info=info)

    def call(self, name, call_id, arguments=None, **more):
        arguments = json.dumps(arguments or {})
        return self.item("function_call", name=name, call_id=call_id, arguments=arguments, **more)

    def output(self, call_id, output):
        return self.item("function_call_output", call_id=call_id, output=output)

    def tool(self, name, call_id, output, arguments=None):
        return self.call(name, call_id, arguments).count().output(call_id, output)

    def shell(self, call_id, code=0, command="make test", output="ok"):
        text = f"Wall time: 1.0 seconds\nProcess exited with code {code}\nOutput:\n{output}"
        return self.tool("exec_command", call_id, text, {"cmd": command})

    def plan(self, call_id, *statuses, title="Step"):
        plan = [{"step": f"{title} {n}", "status": status} for n, status in enumerate(statuses)]
        return self.tool("update_plan", call_id, "Plan updated", {"plan": plan})

    def spawn(self, name, **header):
        """Start a subagent, and return its rollout."""
        self.call("spawn_agent", f"spawn-{name}", {"message": "Look around"}).count()
        child = Rollout(name, self.now + 0.5, self.ids, **spawned_by(self) | header)
        self.output(f"spawn-{name}", json.dumps({"agent_id": child.id}))
        return child

    def end(self):
        return self.event("task_complete", 0, turn_id=self.turn_id) if self.turn_id else self

    def answer(self, text="Done", usage=(1000, 0, 100)):
        return self.message("assistant", text).count(*usage).end()

    def inherit(self, parent, restamp=True, header=True):
        """Copy the parent's history, as a fork does."""
        for record in parent.records[0 if header else 1 :]:
            self.records.append(record | ({"timestamp": stamp(self.now)} if restamp else {}))
        self.total, self.turns = parent.total, parent.turns
        return self

    def fork(self, name="fork"):
        return Rollout(name, self.now + 60, self.ids, forked_from_id=self.id).inherit(self)

    def write(self, folder="logs"):
        return write(f"{folder}/rollout-{self.name}.jsonl", self.records)


def family(text="plain words"):
    """A thread that uses most of the format, its subagent and a fork. `text` is all content."""
    main = Rollout(base_instructions={"text": text}).prompt(text, mode="plan")
    main.item("reasoning", summary=[{"text": text}]).shell("look", 0, text, text).answer(text)
    main.prompt(text).plan("plan1", "in_progress", "pending", title=text).shell(
        "test", 1, text, text
    )
    main.event("user_message", message=text).plan("plan2", "completed", "in_progress", title=text)
    main.item("custom_tool_call", name="apply_patch", call_id="patch", input=f"@@\n+{text}\n+b")
    main.count(5000, 4000, 300).event("patch_apply_end", call_id="patch", success=True, stdout=text)
    main.item("custom_tool_call_output", call_id="patch", output=json.dumps({"output": text}))
    main.call("mcp__tracker__search", "mcp", {"query": text}).count()
    main.event("mcp_tool_call_end", call_id="mcp", result={"Err": text}).output("mcp", text)
    main.item("web_search_call", status="completed", action={"query": text})
    child = main.spawn("child", agent_role="explorer", agent_nickname="Kepler")
    child.prompt(text, model="gpt-5.4-mini").shell("grep", 0, text, text).answer(text, (700, 0, 7))
    main.add("compacted", message=text).event("stream_error", message=text).answer(text)
    main.prompt(text).event("turn_aborted", turn_id=main.turn_id, reason="interrupted")
    fork = (
        main.fork().prompt(text).event("error", message=text, codex_error_info="server_overloaded")
    )
    return main, child, fork.end()
