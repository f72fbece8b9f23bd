"""One conversation's turns, for a reader that goes through its records in order."""

from msgspec import Struct

from otel_bridge.readers.builder import SessionBuilder
from otel_bridge.readers.turn import Turn


class Session(Struct, eq=False):
    """What is set here is given to each turn that begins afterwards."""

    builder: SessionBuilder
    id: str | None = None
    folder: str | None = None
    title: str | None = None
    version: str | None = None
    branch: str | None = None
    repository: str | None = None
    # For a subagent's own session: its name and id. Each of its turns is then a dispatch.
    agent: str | None = None
    agent_id: str | None = None
    turns: list[Turn] = []
    _compactions: list[tuple[int, int | None]] = []

    @property
    def latest(self) -> Turn | None:
        return self.turns[-1] if self.turns else None

    @property
    def running(self) -> Turn | None:
        """The latest turn, unless it is over."""
        return self.turns[-1] if self.turns and not self.turns[-1].sealed else None

    def begin(
        self,
        key: str,
        time: int,
        kind: str = "prompt",
        prompt: str | None = None,
        id: str | None = None,
    ) -> Turn:
        """Start a turn, as `SessionBuilder.turn` does. The one before it is thereby over."""
        if self.agent:
            turn = self.builder.subagent(
                key,
                time,
                self.agent,
                id=self.agent_id,
                prompt=prompt,
                session=self.id,
                folder=self.folder,
                version=self.version,
            )
        else:
            turn = self.builder.turn(
                key,
                time,
                after=self.latest,
                id=id,
                kind=kind,
                prompt=prompt,
                session=self.id,
                folder=self.folder,
                branch=self.branch,
                version=self.version,
                repository=self.repository,
                title=self.title,
            )
        self.turns.append(turn)
        return turn

    def move(self, folder: str | None) -> None:
        """The working folder changes, for the turn that runs and for those that follow."""
        self.folder = folder or self.folder
        if turn := self.running:
            turn.move(folder)

    def subagent(self, name: str, id: str | None = None) -> "Session":
        """The conversation of a subagent whose work this session logs."""
        return Session(self.builder, self.id, self.folder, agent=name, agent_id=id)

    def working(self, key: str, time: int, id: str | None = None) -> Turn:
        """The turn that runs, or a new one under `key` for work that no prompt began."""
        turn = self.running or self.begin(key, time, "background", id=id)
        self.note_compactions(turn)
        return turn

    def compacted(self, time: int, tokens_before: int | None = None) -> None:
        """It counts to the work that follows, as the task before may have been sent."""
        self._compactions.append((time, tokens_before))

    def note_compactions(self, turn: Turn) -> None:
        while self._compactions:
            time, size = self._compactions.pop(0)
            turn.compaction(time, tokens_before=size)
