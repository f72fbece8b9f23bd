"""What the reader and the history must agree on."""

# Only a task's root names its source. So a task that has this one is a piece of another: its root
# stands for a span that was not among those read, and has nothing of it but the id.
OTLP = "otlp"
