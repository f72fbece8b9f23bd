"""Joins the events' agents with their rows, transcripts and starting calls, into tasks."""

from bisect import bisect_left, bisect_right
from collections import defaultdict

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.model import SECOND, Node, Task
from otel_bridge.readers.builder import Turn
from otel_bridge.readers.judgements import judge, label, score
from otel_bridge.sources.claude_format.tools import AGENT_TOOLS
from otel_bridge.sources.factory.agents import AgentRun
from otel_bridge.sources.factory.events import RUN_ID, Agent, Call, Events

VERDICT_KEY = "factory:verdict:"
# One run of the hook writes both the event and the row, with a transcript read in between.
_ROW_DELAY = 30 * SECOND


def match_rows(events: Events, rows: list[AgentRun]) -> list[AgentRun]:
    """Give each row to the agent whose stop wrote it, and return the rows that have none."""
    stops = sorted((time, agent.order) for agent in events.agents for time in agent.stops)
    unstopped = {agent.id: agent for agent in events.agents if agent.id and not agent.stops}
    left = []
    for row in rows:
        time, agent_id = row.node.end, row.transcript.agent_id
        low = bisect_left(stops, (time - _ROW_DELAY, 0))
        near = stops[low : bisect_right(stops, (time + _ROW_DELAY, 0))]
        candidates = [
            (agent.id != agent_id, stopped > time, abs(time - stopped), order)
            for stopped, order in near
            if len((agent := events.agents[order]).rows) < len(agent.stops)
            and row.node.name.lower() in (agent.node.name.lower(), "unknown")
            and row.run_id in (agent.turn.session, agent.turn.node.attributes.get(RUN_ID), None)
        ]
        if candidates:
            events.agents[min(candidates)[-1]].rows.append(row)
        elif agent_id in unstopped:
            # The event of its stop is lost, but the transcript names it.
            unstopped.pop(agent_id).rows.append(row)
        else:
            left.append(row)
    return left


def _starting_calls(events: Events) -> dict[Agent, Call]:
    """By the id in the call's result, or else as the one call that can have started the agent."""
    named: dict[tuple[str | None, str | None], list[Call]] = defaultdict(list)
    unnamed: dict[Turn, list[Call]] = defaultdict(list)
    for call in events.calls:
        if call.agent_id:
            named[call.turn.session, call.agent_id].append(call)
        elif call.node.name in AGENT_TOOLS:
            unnamed[call.turn].append(call)
    found = {}
    for agent in events.agents:
        # An agent cannot have been started by itself or by a later one, whatever the rows say.
        pool = named.get((agent.turn.session, agent.id)) or unnamed[agent.turn]
        calls = [call for call in pool if call.owner is None or call.owner.order < agent.order]
        if calls and calls[0].agent_id:
            # A resumed agent has a call for each run.
            begun = [call for call in calls if call.node.start <= agent.node.start]
            calls = begun[-1:] or calls[:1]
        else:
            calls = [call for call in calls if _was_waiting(call.node, agent.node)]
            if len(calls) > 1:
                prompts = {row.transcript.prompt for row in agent.rows}
                calls = [call for call in calls if call.prompt and call.prompt in prompts]
        if len(calls) == 1:
            found[agent] = calls[0]
            pool.remove(calls[0])
    return found


def _was_waiting(call: Node, agent: Node) -> bool:
    asked = str(call.attributes.get("agentic.tool.subagent_type"))
    running = call.start <= agent.start and (call.incomplete or agent.start <= call.end)
    return running and agent.name.lower() in (asked.lower(), "unknown")


def _add_row(
    agent: Agent, row: AgentRun, hooked: dict[str, Node], diagnostics: Diagnostics
) -> None:
    node = agent.node
    node.attributes = row.attributes | node.attributes
    if node.estimated and row.transcript.start:
        node.start = min(node.start, row.transcript.start)
    for call in row.transcript.calls:
        seen = hooked.get(call.key)
        if seen:
            seen.attributes = call.attributes | seen.attributes
            # Failures are not hooked, so only the transcript knows how such a call ended.
            if seen.incomplete and not call.incomplete:
                seen.outcome, seen.error_type = call.outcome, call.error_type
                seen.end, seen.incomplete = max(call.end, seen.start), False
        elif call.role == "tool_call" and agent.nameless_calls:
            diagnostics.skip(COPIES)
        else:
            # The transcript's clock stops at milliseconds, so it can seem to be a little ahead.
            if call.estimated and call.start < node.start <= call.end:
                call.start = node.start
            node.children.append(call)
    if row.verdict:
        judge(node, row.verdict)


def _attach(agent: Agent, call: Call | None) -> None:
    node = agent.node
    agent.run.finished = True  # Its turn decides.
    if call is None or not agent.run.attach(call.tool):
        agent.run.attach(agent.turn)
        return
    if call.id and agent.id:
        node.key = f"claude:agent:{call.id}:{agent.id}"
    if node.incomplete and not call.node.incomplete and not call.tool.background:
        node.outcome, node.error_type = call.node.outcome, call.node.error_type
        node.end, node.incomplete, node.estimated = max(node.end, call.node.end), False, True
    elif call.node.incomplete:
        call.node.end = max(call.node.end, node.end)
    if node.estimated:
        node.start = min(node.start, call.node.start)


def _add_verdicts(calls: list[Call]) -> None:
    """A reviewer has the verdict of its last report, and a turn the worst of the final ones."""
    final: dict[Turn, dict[str, str]] = defaultdict(dict)
    for call in calls:
        if call.review and call.node.outcome == "success":
            name, verdict, summary = call.review
            final[call.turn][name] = verdict
            event = score(
                name, call.node.end, "overall", None, None, label(verdict, "other"), summary
            )
            event.key = VERDICT_KEY + call.node.key
            if call.owner:
                event.attributes["gen_ai.agent.name"] = call.owner.node.name
            # On the root it still gets out when a transcript has supplied the reviewer's span.
            call.turn.node.events.append(event)
            if call.owner and not any(row.verdict for row in call.owner.rows):
                judge(call.owner.node, verdict)
    for turn, verdicts in final.items():
        if not turn.node.incomplete:
            for verdict in verdicts.values():
                if turn.node.outcome != "failed":
                    judge(turn.node, verdict)


def _close(turn: Turn) -> None:
    nodes = list(turn.node.walk())
    turn.reach(max(node.end for node in nodes))
    for node in nodes:
        node.children.sort(key=lambda child: child.start)
    # A background agent can outlive the Stop, and may not even have started by then.
    turn.finished = not any(
        node.incomplete
        if node.role != "tool_call"
        else node.name in AGENT_TOOLS
        and "agentic.tool.background" in node.attributes
        and not node.children
        for node in nodes
    )


def turn_tasks(events: Events, diagnostics: Diagnostics) -> list[Task]:
    hooked = {call.node.key: call.node for call in events.calls}
    starting_calls = _starting_calls(events)
    for agent in events.agents:
        for row in agent.rows:
            _add_row(agent, row, hooked, diagnostics)
    for agent in reversed(events.agents):
        _attach(agent, starting_calls.get(agent))
    _add_verdicts(events.calls)
    for turn in events.turns:
        _close(turn)
        if not turn.node.children:
            diagnostics.skip("factory turns with no tool call")
            events.builder.discard(turn)
    tasks = list(events.builder.tasks())
    for task in tasks:
        task.workflow = True
    return tasks
