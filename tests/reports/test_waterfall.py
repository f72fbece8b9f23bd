from rich.cells import cell_len

from otel_bridge.reports import page
from otel_bridge.reports.formats.trace import Screen, as_dict, drawn
from otel_bridge.reports.waterfall import Waterfall
from tests.reports.work import agent, chat, columns, event, task, tool


def _work():
    return task(
        0,
        20,
        chat(0, 5, uncached=1_000, output=200),
        tool("Quick", 4, 8, error="timeout", error__summary="No reply"),
        tool("Slow", 4, 16, event("decision", 9, decision__text="Wait")),
        chat(18, 20, output=300),
    )


def test_critical_path():
    """Of two parallel calls only the later to end counts, after the response that asked for it."""
    work = _work()

    spans = as_dict(work)["spans"]

    assert columns(spans, "offset_ms", "duration_ms", "critical", "tokens") == [
        (0, 20_000, True, 1_500),
        (0, 5_000, True, 1_200),
        (4_000, 4_000, False, None),
        (4_000, 12_000, True, None),
        (18_000, 2_000, True, 300),
    ]
    assert Waterfall(work).critical_summary() == (
        "4 spans: 60% tools, 30% models, 10% outside any call"
    )


def test_drawing():
    """At two columns a second, the bars stand where the times say."""
    lines = list(drawn(_work(), Screen(width=96, unicode=False)))

    assert lines[2].startswith("It took 20.0s: 12.0s in Slow, 6.0s in the model (2 calls)")
    rows = lines[lines.index("") + 2 :][:7]
    assert [row[87:].strip() for row in rows] == ["$0.01", "$0.01", "", "", "", "", "<$0.01"]
    assert [row[:87] for row in rows] == [
        "* invoke_agent main         ########################################     20.0s     1.5k",
        "* |- chat claude-sonnet-4-5 ##########                                    5.0s     1.2k",
        "  |- execute_tool Quick             ========                              4.0s",
        "  |     error: timeout: No reply",
        "* |- execute_tool Slow              ########################             12.0s",
        "  |     decision: Wait",
        "* `- chat claude-sonnet-4-5                                     ####      2.0s      300",
    ]


def test_long_and_wide_names_fit():
    """No span's line is wider than the window."""
    work = task(0, 9, tool("検索" * 60, 0, 9, error="x", error__summary="word " * 99))

    assert max(map(cell_len, list(drawn(work, Screen(width=80)))[2:-2])) <= 80


def test_very_deep_trees():
    """Depth beyond the call stack is drawn in both places."""
    below = tool("Last", 0, 1, error="x")
    for _ in range(3_000):
        below = agent("deep", 0, 1, below)
    work = task(0, 1, below)

    assert "3,002 spans, 1 error" in list(drawn(work, Screen()))[-1]
    assert "[3001," in page([work])
