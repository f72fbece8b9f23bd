"""Which subagent a sidechain record belongs to."""

from dataclasses import dataclass, field

from otel_bridge.inputs.files import LogFile
from otel_bridge.readers.builder import SessionBuilder, Turn
from otel_bridge.readers.checkpoints import Checkpoints
from otel_bridge.sources.claude_code.speakers import speaker
from otel_bridge.sources.claude_format.records import Record, text_of


@dataclass(slots=True, eq=False)
class Agent:
    """One subagent. It has a run for each time that it was given work."""

    ids: list[str]
    file: LogFile | None
    runs: list[Turn] = field(default_factory=list)
    # Its opening text, to match with its call, and the ids of all the records that gave it work.
    brief: str | None = None
    briefs: set[str] = field(default_factory=set)


class Subagents:
    def __init__(self, builder: SessionBuilder, checkpoints: Checkpoints) -> None:
        self._builder, self._checkpoints = builder, checkpoints
        self.file: LogFile | None = None
        self.agents: list[Agent] = []
        self._agent: Agent | None = None
        self._by_id: dict[str, Agent] = {}
        self._by_record: dict[str, Agent] = {}

    @property
    def current(self) -> Turn | None:
        return self._agent.runs[-1] if self._agent and self._agent.runs else None

    def owns(self, run: Turn) -> bool:
        return self._agent is not None and run in self._agent.runs

    def follow(self, record: Record) -> None:
        """Turn to the agent that wrote this record."""
        agent_id = record.agent_id
        if self._checkpoints.active:
            self._checkpoints.mention(agent_id)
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
            self._checkpoints.mention(record.parent_uuid)
            if record.parent_uuid not in self._by_record:
                self._checkpoints.refuse()
        if agent is None:
            agent = Agent([], self.file)
            self.agents.append(agent)
        if agent_id:
            agent.ids.append(agent_id)
            self._by_id[agent_id] = agent
        if record.uuid:
            self._by_record[record.uuid] = agent
        self._agent = agent

    def _begin(self, record: Record, time: int, brief: str | None = None) -> Turn:
        assert self._agent
        # Its key and name depend on its call, which may not have been read yet.
        run = self._builder.subagent(
            None,
            time,
            "warmup" if brief == "Warmup" else "",
            prompt=brief,
            session=record.session_id,
            folder=record.cwd,
            branch=record.git_branch,
            version=record.version,
        )
        self._agent.runs.append(run)
        return run

    def run(self, record: Record, time: int) -> Turn:
        return self.current or self._begin(record, time)

    def brief(self, record: Record, text: str, time: int) -> None:
        """Start a run with the text that the agent was given."""
        assert self._agent
        if record.uuid in self._agent.briefs:
            return
        if record.uuid:
            self._agent.briefs.add(record.uuid)
        if not self._agent.runs and text != "Warmup":
            self._agent.brief = text.strip()
        self._begin(record, time, text).node.key = record.uuid or ""
