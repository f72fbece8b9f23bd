"""What the reader, the history and the encoder must agree on."""

# Only a task's root names its source. So a task that has this one is a piece of another: its root
# stands for a span that was not among those read, and has nothing of it but the id.
OTLP = "otlp"
# A task's `run` and `stand_in`, which travel on its root.
RUN, STAND_IN = "otel_bridge.task.run", "otel_bridge.task.stand_in"
