"""Which subagent a sidechain record belongs to."""

from dataclasses import dataclass, field

from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Node
from otel_bridge.sources.claude_code.records import Record, text_of
from otel_bridge.sources.claude_code.speakers import speaker
from otel_bridge.sources.claude_code.threads import Thread


@dataclass(slots=True, eq=False)
class Agent:
    """One subagent. It has a run for each time that it was given work."""

    ids: list[str]
    file: LogFile | None
    runs: list[Thread] = field(default_factory=list)


class Subagents:
    def __init__(self, full_content: bool) -> None:
        self._full = full_content
        self.file: LogFile | None = None
        self.agents: list[Agent] = []
        self._agent: Agent | None = None
        self._by_id: dict[str, Agent] = {}
        self._by_record: dict[str, Agent] = {}
        self._briefs: set[tuple[Agent | None, str]] = set()
        self._owners: dict[Thread, Agent] = {}

    @property
    def current(self) -> Thread | None:
        return self._agent.runs[-1] if self._agent and self._agent.runs else None

    def owns(self, thread: Thread) -> bool:
        return self._owners.get(thread) is self._agent

    def follow(self, record: Record) -> None:
        """Turn to the agent that wrote this record."""
        agent_id = record.agent_id
        if agent_id in self._by_id:
            self._agent = self._by_id[agent_id or ""]
            return
        # A teammate's next turn repeats its first file under a new id.
        agent = self._by_record.get(record.uuid or "")
        if (
            agent
            and agent_id
            and speaker(record, text_of(record.message and record.message.content)) != "teammate"
        ):
            # Forked agents and side questions open alike too, and are not one agent.
            agent = None
        if agent is None and not agent_id and record.parent_uuid:
            # In version 1.0 parallel agents share the file, and only this chain parts them.
            agent = self._by_record.get(record.parent_uuid, self._agent)
        if agent is None:
            agent = Agent([], self.file)
            self.agents.append(agent)
        if agent_id:
            agent.ids.append(agent_id)
            self._by_id[agent_id] = agent
        if record.uuid:
            self._by_record[record.uuid] = agent
        self._agent = agent

    def _begin(self, record: Record, time: int) -> Thread:
        assert self._agent
        # Its key and name depend on its call, which may not have been read yet.
        thread = Thread.begin(Node("dispatch", "", "", time, time), record)
        self._agent.runs.append(thread)
        self._owners[thread] = self._agent
        return thread

    def run(self, record: Record, time: int) -> Thread:
        return self.current or self._begin(record, time)

    def brief(self, record: Record, text: str, time: int) -> None:
        """Start a run with the text that the agent was given."""
        if (self._agent, record.uuid) in self._briefs:
            return
        if record.uuid:
            self._briefs.add((self._agent, record.uuid))
        thread = self._begin(record, time)
        thread.brief = hash(text.strip())
        thread.node.key = record.uuid or ""
        thread.node.name = "warmup" if text == "Warmup" else ""
        if self._full:
            thread.node.attributes["input.value"] = text
