"""A task's tree as the runs in it: each task and dispatch, with the work that is its own."""

from msgspec import Struct

from otel_bridge.model import Node


class Run(Struct, eq=False):
    node: Node
    # The task that it is part of, which may be itself.
    task: Node
    models: list[Node] = []
    # Tool calls and checks.
    tools: list[Node] = []
    # The runs that it started.
    runs: list["Run"] = []

    @property
    def replaced(self) -> set[bytes]:
        """The ids of those of its runs that were tried again."""
        links = (link for run in self.runs for link in run.node.links)
        return {link.span_id for link in links if link.relation == "retry_of"}


def runs_in(root: Node) -> list[Run]:
    """Callers come first. Each run's calls are in order of their start."""
    runs = [Run(root, root)]
    for run in runs:
        holders = [run.node]
        for holder in holders:
            for node in holder.children:
                role = node.role
                if role == "model_call":
                    run.models.append(node)
                elif role == "dispatch" or role == "task":
                    run.runs.append(Run(node, node if role == "task" else run.task))
                else:
                    if role != "stage":
                        run.tools.append(node)
                    if node.children:
                        holders.append(node)
        runs += run.runs
        if len(holders) > 1:
            run.models.sort(key=lambda call: call.start)
            run.tools.sort(key=lambda call: call.start)
    return runs
