"""Marks for a call whose tokens take in other calls, which may have been read or sent already.

The history and the ledger take those out. The marks do not leave with the span.
"""

from otel_bridge.model import Node, Usage

# The call is the sum of its session's calls since this time, in milliseconds, which the log has
# deleted. Its task has the `run` SUM. Some agents add up their earlier sums too.
SINCE, TAKES_IN_SUMS, SUM = "otel_bridge.usage.since", "otel_bridge.usage.takes_in_sums", "sum"
# The call is what its session's total rose by, as far as the logs at hand tell.
RUNNING = "otel_bridge.usage.running_total"
MARKS = (SINCE, TAKES_IN_SUMS, RUNNING)


def note_running_total(call: Node, total: Usage) -> None:
    counts = total.uncached, total.cache_read, total.cache_write, total.output, total.reasoning
    call.attributes[RUNNING] = [*map(str, counts)]


def running_total(call: Node) -> Usage | None:
    if not isinstance(counts := call.attributes.get(RUNNING), list):
        return None
    uncached, read, written, output, reasoning = map(int, counts)
    return Usage(uncached, read, written, output, reasoning=reasoning)
