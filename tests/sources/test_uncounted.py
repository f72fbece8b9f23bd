"""A record that is skipped is reported if it holds tokens, in the formats that seldom have any."""

import pytest

from tests.sources import swarm_ledgers
from tests.sources.reading import write
from tests.sources.test_codex_stream import item, stream
from tests.support.run import replayed

TIME = "2026-06-01T08:00:00Z"
ENTRY = {"timestamp": TIME, "level": "info", "service": "shop", "message": "Ready"}


@pytest.mark.parametrize("tokens", [0, 5])
@pytest.mark.parametrize(
    "log",
    [
        lambda usage: stream(item(0, "novel", cost=usage), item(1, "agent_message", cost=usage)),
        lambda usage: [ENTRY, {"type": "novel"} | usage],
        lambda usage: [*swarm_ledgers.run("d1", 0, 5), {"type": "novel"} | usage],
    ],
    ids=["codex exec", "harness", "swarm"],
)
def test_skipped_record(log, tokens):
    """It is a problem with its line only if it has counts, and the rest is read."""
    write("log.jsonl", log({"input_tokens": tokens}))

    run = replayed("log.jsonl", "--settle", "0")

    found = [one for one in run.summary["problems"] if "uncounted token usage" in one["cause"]]
    assert (len(found), bool(run.spans)) == (bool(tokens), True)
