"""Finds the tool call that started each run of a subagent."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import SECOND
from otel_bridge.readers.builder import SessionBuilder, Turn
from otel_bridge.readers.checkpoints import Checkpoints
from otel_bridge.sources.claude_code.layout import Sidecar, workflow_of
from otel_bridge.sources.claude_code.subagents import Agent
from otel_bridge.sources.claude_format.tools import AGENT_TOOLS, Launch, Tools

_NAMED_BY_ID = {"acompact": "compaction", "aside_question": "side-question"}


def _start(launch: Launch) -> int:
    return launch.call.node.start


def _names(launch: Launch) -> Iterator[str]:
    """Each thing by which a subagent can find this call."""
    given = launch.input
    for kind, value in (
        ("agent", launch.agent_id),
        ("teammate", launch.teammate),
        ("run", launch.run_id),
        ("prompt", not launch.agent_id and (given.prompt or "").strip()),
        ("wakes", given.resume or given.to or launch.agent_id),
    ):
        if value:
            yield f"{kind}:{value}"


class _Index:
    def __init__(self, tools: Tools, checkpoints: Checkpoints) -> None:
        self._tools, self._checkpoints = tools, checkpoints
        self._by: dict[str, list[Launch]] = defaultdict(list)
        for launch in sorted(tools.launches.values(), key=_start):
            checkpoints.enter(launch.call.turn.part)
            for name in _names(launch):
                self._by[name].append(launch)
                checkpoints.define(f"offered {name}")

    def _find(self, kind: str, values: Iterable[str | None]) -> list[Launch]:
        found: list[Launch] = []
        for value in filter(None, dict.fromkeys(values)):
            found += self._by.get(f"{kind}:{value}", ())
            self._checkpoints.depend(f"offered {kind}:{value}")
            self._checkpoints.define(f"sought {kind}:{value}")
        return found

    def certain(self, agent: Agent, sidecar: Sidecar) -> Launch | None:
        workflow = agent.file and workflow_of(agent.file)
        found = next(iter(self._find("agent", agent.ids) or self._find("run", [workflow])), None)
        call = self._tools.find(sidecar.call_id)
        if call is None:
            return found
        # The sidecar of an agent that was resumed may name the later call.
        named = self._tools.launch(call)
        return found if found and found.agent_id and _start(found) < _start(named) else named

    def likely(self, agent: Agent, sidecar: Sidecar) -> Launch | None:
        start = agent.runs[0].node.start
        for launch in self._find("prompt", [agent.brief]):
            call = launch.call
            # A call that was declined, or had returned already, did not start this run.
            running = call.open or call.background or call.node.end >= start
            if running and not launch.has_agent and call.node.start <= start + SECOND:
                return launch
        named = self._find("teammate", (sidecar.name, sidecar.agent_type))
        return named[0] if len(named) == 1 else None

    def waking(self, agent: Agent, sidecar: Sidecar, run: Turn, before: Launch) -> Launch | None:
        """The later call that gave an agent more work, if that is work of its own."""
        lists = (
            self._find("wakes", [name]) for name in (*agent.ids, sidecar.name, before.teammate)
        )
        latest = (
            found[n - 1] for found in lists if (n := bisect(found, run.node.start, key=_start))
        )
        last = max(
            (one for one in latest if _start(one) > _start(before)), key=_start, default=None
        )
        own = last and (
            last.call.node.name in AGENT_TOOLS or last.call.turn is not before.call.turn
        )
        return last if own else None


def _absorb(run: Turn, later: Turn) -> None:
    later.stages.apply(later.node)
    run.node.children += later.node.children
    run.node.events += later.node.events
    run.node.outcome, run.node.error_type = later.node.outcome, later.node.error_type
    run.open_calls += later.open_calls
    run.open_background += later.open_background
    run.answered, run.ended = later.answered, later.ended
    run.reach(later.node.end)
    run.tools += later.tools
    for call in later.tools:
        call.turn = run


def _place(run: Turn, launch: Launch | None, agent: Agent, sidecar: Sidecar) -> None:
    """Name and key a run, under its call or else as a task of its own."""
    node, asked = run.node, None
    description = sidecar.description
    if launch and run.attach(call := launch.call):
        call_id = call.node.key.removeprefix("claude:tool:")
        node.key = f"claude:agent:{call_id}:{agent.ids[0] if agent.ids else node.key}"
        given = call.node.attributes
        asked = launch.agent_type or given.get("agentic.tool.subagent_type")
        asked = asked or given.get("agentic.skill.name")
        description = launch.input.description or description
        if launch.run_id and call.ending == "failed":
            # A workflow that fails does not say which of its agents did.
            call.ending = "completed"
    else:
        first = node.children[0].key if node.children else node.key or f"{run.session}:{node.start}"
        node.key = f"claude:background:{first}"
    special = _NAMED_BY_ID.get(agent.ids[0].partition("-")[0]) if agent.ids else None
    node.name = str(sidecar.agent_type or asked or node.name or special or "subagent")
    if agent.ids:
        node.attributes["gen_ai.agent.id"] = agent.ids[0]
    if description:
        node.attributes["agentic.dispatch.description"] = description


def link(
    agents: list[Agent],
    sidecars: Mapping[str, Sidecar],
    tools: Tools,
    builder: SessionBuilder,
    checkpoints: Checkpoints,
    diagnostics: Diagnostics,
) -> None:
    if not agents and not tools.launches:
        return
    index = _Index(tools, checkpoints)
    described = {
        agent: next((sidecars[name] for name in agent.ids if name in sidecars), Sidecar())
        for agent in agents
        if agent.runs
    }
    starters: dict[Agent, Launch] = {}
    # Certain links go first, so that no guess takes a call that is known to be another agent's.
    for find in (index.certain, index.likely):
        for agent, sidecar in described.items():
            checkpoints.enter(agent.runs[0].part)
            if agent not in starters and (found := find(agent, sidecar)):
                starters[agent], found.has_agent = found, True
    runs = []
    for agent, sidecar in described.items():
        run, launch = agent.runs[0], starters.get(agent)
        checkpoints.enter(run.part)
        runs.append((run, launch, agent, sidecar))
        for later in agent.runs[1:]:
            if launch and (found := index.waking(agent, sidecar, later, launch)):
                run, launch, found.has_agent = later, found, True
                runs.append((run, launch, agent, sidecar))
            else:
                _absorb(run, later)
                builder.discard(later)
    for placed in runs:
        _place(*placed)
    for call, launch in tools.launches.items():
        checkpoints.enter(call.turn.part)
        for name in _names(launch):
            checkpoints.depend(f"sought {name}")
        if launch.agent_id and not launch.has_agent:
            call.node.attributes["agentic.tool.subagent_id"] = launch.agent_id
        if (
            call.node.name in AGENT_TOOLS
            and call.node.outcome == "success"
            and not launch.has_agent
        ):
            diagnostics.skip("subagents whose transcript is missing")
