"""Hands what only the database knows to a transcript of the same run, whose spans are kept."""

from collections.abc import Iterable

from otel_bridge.model import Attributes, Event, Task
from otel_bridge.readers.judgements import judge
from otel_bridge.sources.factory.turns import VERDICT_KEY

_OWN = ("agentic.factory.", "agentic.gate.", "agentic.skills.", "agentic.verdict")


class Annotator:
    """Adds skills, phases and verdicts to the nodes that have the same keys as the factory's."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._attributes: dict[str, Attributes] = {}
        self._verdicts: dict[str, Event] = {}
        for task in tasks:
            for event in task.root.events:
                self._verdicts[(event.key or "").removeprefix(VERDICT_KEY)] = event
            run_id = task.root.attributes.get("agentic.factory.run_id")
            for node in task.root.walk():
                if node.role == "dispatch":
                    own = {k: v for k, v in node.attributes.items() if k.startswith(_OWN)}
                    if run_id:
                        own["agentic.factory.run_id"] = run_id
                    self._attributes[node.key] = own

    def __call__(self, task: Task) -> None:
        for node in task.root.walk():
            if own := self._attributes.get(node.key):
                node.attributes |= own
                # A pass must not hide that the agent was then interrupted, or met an API error.
                if "agentic.verdict" in own and node.outcome in ("success", "unknown"):
                    judge(node, str(own["agentic.verdict"]))
            elif event := self._verdicts.get(node.key):
                node.events.append(Event(event.name, node.end, dict(event.attributes), event.key))
