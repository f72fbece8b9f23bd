"""Marks a failed tool call that repeats an earlier one.

The mark is the earlier span's id. A hash of the arguments would give away any that can be guessed.
"""

import re
from collections.abc import Iterable
from typing import Any

from otel_bridge.model.ids import span_id
from otel_bridge.readers.tool_call import Call

# Durations, times and ids, in which two runs of one failure differ.
_NOISE = re.compile(r"\d+[.:][\d.:]+|\b(?=[a-f]*\d)[0-9a-f]{6,}\b")


def mark_repeats(calls: Iterable[Call[Any]]) -> None:
    """A call repeats another if no edit came between, and either no other work or the same error.

    So tests that are run again after each change are not repeats.
    """
    failing: dict[int | None, tuple[Call[Any], str, int]] = {}
    successes = 0
    for call in calls:
        if call.node.outcome == "success":
            successes += 1
            failing.pop(call.signature, None)
            if call.lines_added is not None:
                failing.clear()
        elif call.node.outcome == "failed" and call.signature is not None:
            first, said = call, _NOISE.sub("", call.last_words)
            known = failing.get(call.signature)
            if known and (known[2] == successes or known[1] == said):
                first = known[0]
                call.node.attributes["agentic.tool.repeat_of"] = span_id(first.node.key).hex()
            failing[call.signature] = first, said, successes
