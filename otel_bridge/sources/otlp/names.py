"""What the reader, the history and the encoder must agree on."""

from otel_bridge.model import Task
from otel_bridge.readers.totals import MARKS, SUM
from otel_bridge.sources.native.names import run_of

# Only a task's root names its source. So a task that has this one is a piece of another: its root
# stands for a span that was not among those read, and has nothing of it but the id.
OTLP = "otlp"
# A task's `run` and `stand_in`, which travel on its root.
RUN, STAND_IN = "otel_bridge.task.run", "otel_bridge.task.stand_in"


def note_run(task: Task) -> None:
    """Say on the root what tells its other account, for whoever reads the spans back."""
    for call in task.root.children if task.run else ():
        for name in MARKS:
            call.attributes.pop(name, None)
    if task.run and task.run not in (SUM, run_of(task.source, task.session)):
        task.root.attributes |= {RUN: task.run} | ({STAND_IN: True} if task.stand_in else {})
