"""Takes a task apart into the facts that every total is a sum of."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

import msgspec

from otel_bridge.analysis.joining import SESSION, SOURCE, joined_runs
from otel_bridge.history.facts import COST_UNITS, Fact, Headline, Place
from otel_bridge.model import CORRECTION, Node
from otel_bridge.reports.amounts import milliseconds, text, texts, whole
from otel_bridge.reports.view import Run, View, role_name

# Raise this when the facts of a task or their sums change, so that stored ones are made again.
RULES = 2
# What SQLite can hold, less room for a sum of a few.
_LARGEST = 2**60
_LINES = "agentic.tool.lines_added"


def skill_uses(view: View) -> Iterator[tuple[str, Node]]:
    """Each use of a skill, with the node whose outcome is that use's."""
    called = set()
    for node in view.having("tool_call", "agentic.skill.name"):
        if skill := text(node.attributes, "agentic.skill.name"):
            called.add(skill)
            yield skill, node
    # A slash command may go on to call its own skill, which is still one use.
    skill = text(view.attributes, "agentic.skill.name")
    if skill and skill not in called and view.type != "skill_flag":
        yield skill, view.root
    for node in view.having("dispatch", "agentic.skills.loaded"):
        for skill in dict.fromkeys(texts(node.attributes, "agentic.skills.loaded")):
            yield skill, node


def _other_uses(view: View) -> Iterator[tuple[str, str, Node]]:
    for node in view.nodes["tool_call"]:
        if "mcp.method.name" in node.attributes or "agentic.mcp.server" in node.attributes:
            yield "mcp_servers", text(node.attributes, "agentic.mcp.server") or "(not named)", node
    for run in view.runs:
        if run.node.role in ("dispatch", "tool_call"):
            yield "subagents", run.agent, run.node
    for skill, node in skill_uses(view):
        yield "skills", skill, node
    if command := text(view.attributes, "agentic.command.name"):
        yield "commands", command, view.root


def _run(
    node: Node, kind: str, name: str, agent: str | None, model: str | None, first: bool = False
) -> Fact:
    """Something that ended in some way, and whether it is the first of its name in the task."""
    fact, took, outcome = Fact(node.start, kind, name, agent, model), node.duration, node.outcome
    if outcome == "success":
        fact.succeeded = 1
    elif outcome == "failed":
        fact.failed, fact.detail = 1, node.error_type or "_OTHER"
    else:
        fact.cancelled, fact.skipped = int(outcome == "cancelled"), int(outcome == "skipped")
    # Work whose end is not logged would pull the mean down, as would only starting an agent.
    started_only = kind == "subagents" and node.attributes.get("agentic.tool.background")
    if not (node.incomplete or started_only or (node.estimated and not took)):
        fact.timed, fact.duration, fact.estimated = 1, (took + 500) // 1000, int(node.estimated)
    fact.tasks = int(first)
    return fact


def _model_call(call: Node, agent: str, tools_logged: int) -> Fact:
    """Its time is that of the response, which is the one that logs give and prices go by."""
    usage, name, number = call.usage, call.name, 0 if CORRECTION in call.attributes else 1
    fact = Fact(call.end, "model", name, agent, name, None, number)
    fact.tools_logged = tools_logged
    if not usage:
        return fact
    tokens = [usage.uncached, usage.cache_write, usage.cache_read, usage.output]
    if sum(tokens) > _LARGEST:
        tokens = [min(count, _LARGEST) for count in tokens]
    fact.metered, fact.lower_bound, fact.output = number, number * usage.lower_bound, tokens[3]
    if usage.input_unknown:
        fact.output_only = number
    else:
        fact.uncached, fact.cache_write, fact.cache_read, _ = tokens
    if call.cost is not None:
        fact.cost = min(round(call.cost * COST_UNITS), _LARGEST)
    return fact


def _tool_calls(view: View) -> Iterator[Fact]:
    """Each counts to the model that its agent had called last, or else called first."""
    asked: dict[Run, list[tuple[int, str]]] = {}
    seen = set()
    for node in view.nodes["tool_call"]:
        run = view.callers[node]
        if (calls := asked.get(run)) is None:
            calls = asked[run] = sorted([(call.start, call.name) for call in run.calls])
        # The next call may begin at the very instant of a tool call that took no time.
        model = calls[(bisect_left(calls, (node.start,)) or 1) - 1][1] if calls else None
        fact = _run(node, "tools", node.name, run.agent, model, node.name not in seen)
        seen.add(node.name)
        if _LINES in node.attributes and (lines := whole(node.attributes, _LINES)) is not None:
            # An edit that failed or was declined put nothing in.
            fact.lines_added = 0 if fact.failed or fact.cancelled else lines
        yield fact


def _main_model(view: View) -> str | None:
    calls = Counter([call.name for call in view.owner[view.root].calls or view.nodes["model_call"]])
    return max(sorted(calls), key=calls.__getitem__, default=None)


def facts_of(view: View) -> list[Fact]:
    """The task's, then one for each model call and tool call in their order, then the rest."""
    root, owner, logged = view.root, view.owner, int(view.logs_tools)
    task = _run(root, "task", view.task.source, role_name(root.name), _main_model(view))
    task.tools_logged, task.retries = logged, view.retries
    task.clockless = int(bool(view.spend.calls) and all(node.estimated for node in owner))
    task.estimated_tokens = view.token_estimate and min(view.token_estimate, _LARGEST)
    facts = [task]
    facts += [_model_call(call, owner[call].agent, logged) for call in view.nodes["model_call"]]
    facts += _tool_calls(view)
    seen = set()
    for kind, name, node in _other_uses(view):
        facts.append(_run(node, kind, name, None, None, (kind, name) not in seen))
        seen.add((kind, name))
    for event, _ in view.events["agentic.hook"]:
        on = text(event.attributes, "agentic.hook.event") or ""
        name = text(event.attributes, "agentic.hook.name") or on
        decision = text(event.attributes, "agentic.hook.decision")
        blocked = None if decision is None else int(decision == "block")
        time = min(max(event.time, root.start), root.end)
        facts.append(Fact(time, "hooks", name, detail=on, blocked=blocked))
    return facts


def _session(view: View) -> str | None:
    """A ledger's task has no session of its own, but all its runs may be from one."""
    joined = {text(n.attributes, SESSION) for n in view.having("dispatch", SESSION)}
    joined.discard(None)
    return view.task.session or (joined.pop() if len(joined) == 1 else None)


def place_of(view: View) -> Place:
    task = view.task
    resource = None if task.resource is None else msgspec.json.encode(task.resource, order="sorted")
    return Place(
        *(task.source, task.service, view.project, view.repo, view.branch),
        *(resource.decode() if resource else None, _session(view)),
    )


def _place_of_run(dispatch: Node, task: Place) -> Place:
    keys = (SOURCE, SESSION, "agentic.project", "vcs.repository.name", "vcs.ref.head.name")
    source, session, project, repo, branch = (text(dispatch.attributes, key) for key in keys)
    return Place(
        *(source or task.source, source or task.service, project or task.project),
        *(repo or task.repo, branch or task.branch, task.resource, session),
    )


def places_of(view: View) -> dict[Node, Place]:
    """Of the task's root, and of each dispatch that a run was joined to."""
    own, joined = place_of(view), view.having("dispatch", SOURCE)
    return {view.root: own} | {dispatch: _place_of_run(dispatch, own) for dispatch in joined}


def placed_facts(view: View) -> dict[Place, list[Fact]]:
    """A call that was joined to a ledger's task counts to the log that it came from."""
    places, facts = places_of(view), facts_of(view)
    if len(places) == 1:
        return {places[view.root]: facts}
    runs = joined_runs(view.root)
    nodes = (view.root, *view.nodes["model_call"], *view.nodes["tool_call"])
    found: dict[Place, list[Fact]] = {}
    for fact, node in zip_longest(facts, nodes):
        found.setdefault(places[runs.get(node, view.root)], []).append(fact)
    return found


def headline_of(view: View) -> Headline:
    root, tokens = view.root, view.spend.tokens
    return Headline(
        *(root.id, root.start, root.end, milliseconds(root), root.outcome, view.errors),
        *(tokens and min(tokens, _LARGEST), view.spend.cost),
        " ".join(view.commits) or None,
        " ".join(view.pull_requests) or None,
    )
