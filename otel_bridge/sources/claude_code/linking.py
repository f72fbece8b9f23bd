"""Puts each subagent under the tool call that started it."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import SECOND
from otel_bridge.sources.claude_code.layout import Sidecar, workflow_of
from otel_bridge.sources.claude_code.records import Input
from otel_bridge.sources.claude_code.subagents import Agent
from otel_bridge.sources.claude_code.threads import AGENT, Call, Thread
from otel_bridge.sources.claude_code.tools import AGENT_TOOLS, Tools

_NAMED_BY_ID = {"acompact": "compaction", "aside_question": "side-question"}


def _start(call: Call) -> int:
    return call.node.start


class _Index:
    """Calls by each thing that a subagent can be known by."""

    def __init__(self, tools: Tools) -> None:
        self._calls = tools.calls
        self._by: dict[tuple[str, object], list[Call]] = defaultdict(list)
        for call in tools.all.values():
            if call.input is None and call.run_id is None and call.agent_id is None:
                continue
            given = call.input or Input()
            prompt = given.prompt and not call.agent_id and hash(given.prompt.strip())
            for kind, value in (
                ("agent", call.agent_id),
                ("teammate", call.teammate),
                ("run", call.run_id),
                ("prompt", prompt),
                ("wakes", given.resume or given.to or call.agent_id),
            ):
                if value:
                    self._by[kind, value].append(call)
        for calls in self._by.values():
            calls.sort(key=_start)

    def _find(self, kind: str, values: Iterable[object]) -> list[Call]:
        return [call for value in dict.fromkeys(values) for call in self._by.get((kind, value), ())]

    def certain(self, agent: Agent, sidecar: Sidecar) -> Call | None:
        workflow = agent.file and workflow_of(agent.file)
        found = next(iter(self._find("agent", agent.ids) or self._find("run", [workflow])), None)
        named = self._calls.get(sidecar.call_id or "")
        # The sidecar of an agent that was resumed may name the later call.
        return (
            found
            if not named or (found and found.agent_id and _start(found) < _start(named))
            else named
        )

    def likely(self, run: Thread, sidecar: Sidecar) -> Call | None:
        same_brief = self._by.get(("prompt", run.brief), [])
        free = (
            c for c in same_brief if not c.has_agent and c.node.start <= run.node.start + SECOND
        )
        # A call that was declined, or had returned already, did not start this run.
        running = (
            c for c in free if c.node.incomplete or c.background or c.node.end >= run.node.start
        )
        if call := next(running, None):
            return call
        named = self._find("teammate", (sidecar.name, sidecar.agent_type))
        return named[0] if len(named) == 1 else None

    def waking(self, agent: Agent, sidecar: Sidecar, run: Thread, before: Call) -> Call | None:
        """The later call that gave an agent more work, if that is work of its own."""
        names = (*agent.ids, sidecar.name, before.teammate)
        lists = (self._by.get(("wakes", name), []) for name in names)
        latest = (
            calls[n - 1] for calls in lists if (n := bisect(calls, run.node.start, key=_start))
        )
        call = max(
            (call for call in latest if _start(call) > _start(before)), key=_start, default=None
        )
        own = call and (call.node.name in AGENT_TOOLS or call.thread is not before.thread)
        return call if own else None


def _absorb(run: Thread, later: Thread) -> None:
    later.stages.apply(later.node)
    run.node.children += later.node.children
    run.node.events += later.node.events
    run.node.outcome, run.node.error_type = later.node.outcome, later.node.error_type
    run.open_calls += later.open_calls
    run.open_background += later.open_background
    run.answered, run.ended = later.answered, later.ended
    run.reach(later.node.end)


def _name(agent: Agent, sidecar: Sidecar, run: Thread) -> str:
    call = run.call
    given = call.node.attributes if call else {}
    asked = (
        (call and call.agent_type)
        or given.get("agentic.tool.subagent_type")
        or given.get("agentic.skill.name")
    )
    special = _NAMED_BY_ID.get(agent.ids[0].partition("-")[0]) if agent.ids else None
    return str(sidecar.agent_type or asked or run.node.name or special or "subagent")


def _attach(run: Thread, call: Call, agent: Agent) -> None:
    node = run.node
    node.key = f"claude:agent:{call.id}:{agent.ids[0] if agent.ids else node.key}"
    call.node.children.append(node)
    if call.background:
        node.attributes["agentic.dispatch.background"] = True
    if call.input and call.input.description:
        node.attributes["agentic.dispatch.description"] = call.input.description
    if call.ending in ("killed", "stopped") or call.node.outcome == "cancelled":
        node.outcome = "cancelled"
    elif (call.ending == "failed" and not call.run_id) or call.node.outcome == "failed":
        node.outcome, node.error_type = "failed", node.error_type or "agent_error"
    # Old versions log no stop reason, but the caller's having the result is proof enough.
    run.answered |= bool(call.ending) if call.background else not call.node.incomplete


def _orphan(run: Thread) -> None:
    """Make a trace of a run that no prompt accounts for."""
    node = run.node
    first = node.children[0].key if node.children else node.key or f"{run.session}:{node.start}"
    node.role, node.key = "task", f"claude:background:{first}"
    node.attributes["agentic.task.type"] = "background"
    node.attributes["agentic.task.id"] = first.rpartition(":")[2]
    node.name = AGENT if node.name == "subagent" else node.name


def _runs(
    agent: Agent, sidecar: Sidecar, index: _Index, merged: dict[Thread, Thread]
) -> Iterator[Thread]:
    run = agent.runs[0]
    for later in agent.runs[1:]:
        if run.call and (call := index.waking(agent, sidecar, later, run.call)):
            yield run
            run, later.call, call.has_agent = later, call, True
        else:
            _absorb(run, later)
            merged[later] = run
    yield run


def link(
    agents: list[Agent], tools: Tools, sidecars: Mapping[str, Sidecar], diagnostics: Diagnostics
) -> dict[Thread, Thread]:
    """Attach every run, and map each to the turn or orphaned run at the top of its tree."""
    index = _Index(tools)
    described = []
    for agent in agents:
        if agent.runs:
            sidecar = next((sidecars[name] for name in agent.ids if name in sidecars), Sidecar())
            described.append((agent, sidecar))
    # Certain links go first, so that no guess takes a call that is known to be another agent's.
    for guess in (False, True):
        for agent, sidecar in described:
            run = agent.runs[0]
            run.call = run.call or (
                index.likely(run, sidecar) if guess else index.certain(agent, sidecar)
            )
            if run.call:
                run.call.has_agent = True

    merged: dict[Thread, Thread] = {}
    runs = [(a, s, run) for a, s in described for run in _runs(a, s, index, merged)]
    tops = _tops([run for _, _, run in runs], merged)
    for agent, sidecar, run in runs:
        run.node.name = _name(agent, sidecar, run)
        if agent.ids:
            run.node.attributes["gen_ai.agent.id"] = agent.ids[0]
        if sidecar.description:
            run.node.attributes["agentic.dispatch.description"] = sidecar.description
        if run.call:
            _attach(run, run.call, agent)
        else:
            _orphan(run)
    missing = (c for c in tools.all.values() if c.node.name in AGENT_TOOLS and not c.has_agent)
    diagnostics.skip(
        "subagents whose transcript is missing", sum(c.node.outcome == "success" for c in missing)
    )
    return tops


def _tops(runs: list[Thread], merged: Mapping[Thread, Thread]) -> dict[Thread, Thread]:
    tops: dict[Thread, Thread] = {}
    for run in runs:
        path: dict[Thread, None] = {}
        thread = run
        while thread.call and thread not in tops:
            if thread in path:
                # Damaged links made a ring, which would hang from no task at all.
                thread.call = None
                break
            path[thread] = None
            thread = merged.get(thread.call.thread, thread.call.thread)
        top = tops.get(thread, thread)
        tops.update(dict.fromkeys((*path, run), top))
    return tops
