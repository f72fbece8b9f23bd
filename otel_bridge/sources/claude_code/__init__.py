"""Claude Code transcripts: a task for each prompt, with all the work it caused."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.model import SECOND, Node, Task
from otel_bridge.readers.source import Context, Source
from otel_bridge.sources.claude_code import layout
from otel_bridge.sources.claude_code.layout import recognise
from otel_bridge.sources.claude_code.linking import link
from otel_bridge.sources.claude_code.reader import Reader
from otel_bridge.sources.claude_code.threads import AGENT, Thread


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    if moved := env.get("CLAUDE_CONFIG_DIR"):
        return [Path(folder.strip()) / "projects" for folder in moved.split(",") if folder.strip()]
    return [home / ".claude/projects", home / ".config/claude/projects"]


def _keep_events_inside(node: Node) -> None:
    """Hooks run just outside the work they belong to, and compaction can precede it by hours."""
    for event in node.events:
        if node.start <= event.time <= node.end:
            continue
        inside = min(max(event.time, node.start), node.end)
        if abs(inside - event.time) > SECOND:
            event.attributes["otel_bridge.time.estimated"] = True
        event.time = inside


def _close(thread: Thread) -> None:
    node = thread.node
    if node.outcome == "success" and (thread.open_calls or not thread.answered):
        node.outcome, node.incomplete = "unknown", True
    _keep_events_inside(node)
    for child in node.children:
        if child.events:
            _keep_events_inside(child)
    thread.stages.apply(node)


def _task(top: Thread, runs: list[Thread], torn: bool) -> Task:
    threads = [top, *runs]
    for thread in threads:
        _close(thread)
    busy = torn or any(thread.open_calls or thread.open_background for thread in threads)
    # An orphan may yet find its call, so only time finishes it.
    finished = (top.sealed or top.ended) and top.node.key.startswith("claude:prompt") and not busy
    return Task(
        top.node,
        AGENT,
        AGENT,
        last_seen=max(thread.last_seen for thread in threads),
        finished=finished,
        closing=finished and not top.sealed,
        folder=top.folder,
        session=top.session,
    )


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    sidecars: dict[str, layout.Sidecar] = {}
    main: list[LogFile] = []
    side: list[LogFile] = []
    for file in files:
        agent_id = layout.agent_id_of(file)
        if layout.is_sidecar(file):
            sidecars[agent_id or ""] = layout.read_sidecar(file, context.diagnostics)
        else:
            (side if agent_id else main).append(file)
    reader = Reader(context, {layout.agent_id_of(file) or "" for file in side})
    for file in (*layout.originals_first(main), *layout.originals_first(side)):
        reader.read(file)

    agents = reader.subagents.agents
    tops = link(agents, reader.tools, sidecars, context.diagnostics)
    below: dict[Thread, list[Thread]] = defaultdict(
        list, {t: [] for t in reader.turns.all.values()}
    )
    for run, top in tops.items():
        below[top] += [] if run is top else [run]
    torn = {
        tops.get(agent.runs[-1])
        for agent in agents
        if agent.runs and agent.ids and agent.file and agent.file.name in context.diagnostics.torn
    }
    tasks = [_task(top, runs, top in torn) for top, runs in below.items()]
    # Letting go of each task once it is sent keeps a huge session's memory from growing further.
    del reader, agents, tops, below, torn
    tasks.sort(key=lambda task: (task.root.start, task.root.key), reverse=True)
    while tasks:
        yield tasks.pop()


SOURCE = Source(name="claude-code", usual_places=usual_places, recognise=recognise, read=read)
