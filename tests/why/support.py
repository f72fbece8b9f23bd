from tests.support.otlp import with_role
from tests.support.run import replayed

PARTS = ("model", "tools", "person", "retry", "other")


def spans_for(logs, *transcripts, options=()):
    for transcript in transcripts:
        transcript.save(logs)
    return replayed(logs, *options).spans


def values(spans, role, name):
    ordered = sorted(with_role(spans, role), key=lambda span: span.start)
    return [span.attributes.get(name) for span in ordered]


def seconds(span):
    """The parts of a span's time that are not zero."""
    parts = {part: span.attributes[f"agentic.time.{part}_ms"] / 1000 for part in PARTS}
    return {part: amount for part, amount in parts.items() if amount}


def findings(spans):
    return [
        {name.removeprefix("agentic.finding."): v for name, v in event.attributes.items()}
        | {"on": span}
        for span in spans
        for event in span.events
        if event.name == "agentic.finding"
    ]
