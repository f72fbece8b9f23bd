"""One prepared task, indexed for counting. Retries and fallbacks are the metrics' own."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from otel_bridge.analysis.fanout import dispatched_by
from otel_bridge.analysis.joining import BY
from otel_bridge.model import Event, Node, Task
from otel_bridge.reports.amounts import Spend, milliseconds, plus, stamp, text, total_of, whole
from otel_bridge.reports.document import Row
from otel_bridge.reports.prompts import typed
from otel_bridge.sources import installed

_INSTANCE = re.compile(r"(?<=.)#\d+$")
_PROMPT_CHARS = 200
_STAGE_RETRIES = "agentic.stage.retry_count"
_ESTIMATES = ("agentic.token_estimate.input", "agentic.token_estimate.output")


def role_name(name: str) -> str:
    """dev#1 and dev#2 are two runs of one agent."""
    return _INSTANCE.sub("", name) if "#" in name else name


def tasks_in(task: Task) -> Iterator[Task]:
    """The task itself, or the tasks of a trace that holds a whole session."""
    if task.root.role != "session":
        yield task
        return
    for root in task.root.children:
        yield replace(task, root=root)


def _logged_estimate(node: Node) -> int | None:
    return total_of(whole(node.attributes, side) for side in _ESTIMATES)


def attempt(dispatch: Node) -> int | None:
    """Which try a dispatch was, where the log counts them. Some number only their retries."""
    number = whole(dispatch.attributes, "agentic.dispatch.attempt")
    return 1 if number is None and "agentic.factory.phase" in dispatch.attributes else number


def _retries(node: Node) -> int | None:
    if node.role == "dispatch":
        number = attempt(node)
        return None if number is None else int(number > 1)
    # Where the attempts are logged, they are the same retries over again.
    if node.role == "stage" and not dispatched_by(node):
        return whole(node.attributes, _STAGE_RETRIES)
    return None


def _agent(node: Node) -> str | None:
    """The agent whose run this node is, unless a node below stands for that run."""
    if node.role == "dispatch":
        return node.name
    if node.role == "tool_call" and "agentic.tool.subagent_type" in node.attributes:
        # A run that was joined to a ledger's dispatch is counted in the ledger's task.
        own = not (dispatched_by(node) or BY in node.attributes)
        return text(node.attributes, "agentic.tool.subagent_type") if own else None
    if node.role == "stage" and node.outcome != "skipped":
        agent = text(node.attributes, "agentic.stage.agent")
        below = {role_name(run.name) for run in dispatched_by(node)} if agent else ()
        return agent if agent and role_name(agent) not in below else None
    return None


class Run(Struct, eq=False):
    """One turn of one agent, with the model calls that it made itself."""

    agent: str
    node: Node
    retries: int | None = None
    api_retries: int | None = None
    token_estimate: int | None = None
    calls: list[Node] = []


class View:
    def __init__(self, task: Task) -> None:
        self.task, self.root = task, task.root
        self.trace_id = task.trace_id.hex()
        self.attributes = task.root.attributes
        self.task_id = text(self.attributes, "agentic.task.id")
        self.type = text(self.attributes, "agentic.task.type")
        self.project = text(self.attributes, "agentic.project")
        self.repo = text(self.attributes, "vcs.repository.name")
        self.branch = text(self.attributes, "vcs.ref.head.name")
        # The history outlives plug-ins. Without its source, only what a task shows is known.
        source = installed(task.source)
        self.records = source.records if source else ()
        self._root_is_agent = not task.workflow and (source is None or source.agent)
        self.audited = "audit" in self.records
        self.nodes: defaultdict[str, list[Node]] = defaultdict(list)
        self.events: defaultdict[str, list[tuple[Event, Node]]] = defaultdict(list)
        self.owner: dict[Node, Run] = {}
        # A call that stands for the run of a subagent is its own owner, but not its own caller.
        self.callers: dict[Node, Run] = {}
        self.runs: list[Run] = []
        self._index()
        self.spend = Spend()
        self.spend.add(self.nodes["model_call"])
        self.token_estimate = self._share_estimates()
        self.logs_tools = "tools" in self.records or bool(self.nodes["tool_call"])
        outcomes = [node.outcome for node in self.owner]
        self.judged = outcomes.count("unknown") < len(outcomes)
        self.errors = outcomes.count("failed") if self.judged else None
        self.commits = self._made("vcs.ref.head.revision")
        self.pull_requests = self._made("vcs.change.id")
        self.retries = self._count_retries()
        # A fallback may be logged both as an audit row and as a decision, and counts once.
        self.fallbacks = len(self.events["agentic.fallback"]) or len(self.decisions("fallback"))

    def _index(self) -> None:
        top = Run(role_name(self.root.name), self.root)
        nodes, owner = self.nodes, self.owner
        stack = [(iter([self.root]), top)]
        while stack:
            siblings, caller = stack[-1]
            for node in siblings:
                nodes[node.role].append(node)
                run = caller
                if node.role == "model_call":
                    run.calls.append(node)
                else:
                    self.callers[node] = caller
                    if agent := _agent(node):
                        run = Run(role_name(agent), node, _retries(node))
                        self.runs.append(run)
                owner[node] = run
                if node.events:
                    for event in node.events:
                        self.events[event.name].append((event, node))
                if node.children:
                    stack.append((iter(node.children), run))
                    break
            else:
                stack.pop()
        if top.calls or self._root_is_agent:
            self.runs.insert(0, top)
        for events in self.events.values():
            events.sort(key=lambda pair: pair[0].time)

    def _share_estimates(self) -> int | None:
        """A stage's estimate covers its dispatches, so only the remainder is its own."""
        totals: dict[Node, int] = {}
        sent, got = _ESTIMATES
        if not [node for node in self.owner if sent in node.attributes or got in node.attributes]:
            return None
        for node in reversed(self.owner):
            own = _logged_estimate(node) if node.attributes else None
            below = total_of(totals.get(child) for child in node.children)
            if own is not None and below is not None and node.role != "dispatch":
                own = own - below if own > below else None
            if (run := self.owner[node]).node is node:
                run.token_estimate = own
            if (total := plus(own, below)) is not None:
                totals[node] = total
        return totals.get(self.root)

    def _made(self, key: str) -> list[str]:
        found = [node.attributes[key] for node in self.owner if key in node.attributes]
        return sorted({str(one) for v in found for one in (v if isinstance(v, list) else [v])})

    def _count_retries(self) -> int | None:
        runs = [self.owner[node].retries for node in self.nodes["dispatch"]]
        counted = total_of([*runs, *map(_retries, self.having("stage", _STAGE_RETRIES))])
        if counted is None:
            counted = whole(self.attributes, "agentic.task.total_retries")
        api = self.events["agentic.api_retry"]
        if not api and "api_retries" not in self.records:
            return counted
        by_run = Counter(self.owner[node].node for _, node in api)
        for run in self.runs:
            run.api_retries = by_run[run.node]
        return plus(counted, len(api))

    def having(self, role: str, attribute: str) -> list[Node]:
        return [node for node in self.nodes[role] if attribute in node.attributes]

    def decisions(self, kind: str) -> list[Event]:
        events = (event for event, _ in self.events["agentic.decision"])
        return [e for e in events if e.attributes.get("agentic.decision.type") == kind]

    @property
    def agents(self) -> list[str]:
        return sorted({run.agent for run in self.runs})

    def cite(self, time: int) -> Row:
        """When something happened, and where to look it up."""
        return {"time": stamp(time), "trace_id": self.trace_id, "task_id": self.task_id}

    def row(self) -> Row:
        root, took = self.root, milliseconds(self.root)
        prompt = typed(text(self.attributes, "input.value") or "")
        return {
            "trace_id": self.trace_id,
            "task_id": self.task_id,
            "started": stamp(root.start),
            "source": self.task.source,
            "project": self.project,
            "type": self.type,
            "name": root.name,
            "pipeline": root.name if self.task.workflow else None,
            "agents": self.agents,
            "outcome": root.outcome,
            "error_type": root.error_type if root.outcome == "failed" else None,
            "duration_ms": took,
            "duration_estimated": None if took is None else root.estimated or root.incomplete,
            "retries": self.retries,
            "errors": self.errors,
            "model_calls": self.spend.calls or None,
            "tool_calls": len(self.nodes["tool_call"]) if self.logs_tools else None,
            **self.spend.brief(),
            "estimated_tokens": self.token_estimate,
            "prompt": prompt and prompt[:_PROMPT_CHARS],
            "session": self.task.session,
            "title": text(self.attributes, "agentic.session.title"),
            "repo": self.repo,
            "branch": self.branch,
            "commits": self.commits,
            "pull_requests": self.pull_requests,
        }
