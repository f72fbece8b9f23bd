import gzip
import json
import re
from base64 import b64decode
from html.parser import HTMLParser
from random import Random

import pytest
from markdown_it import MarkdownIt

from otel_bridge.reports import page
from otel_bridge.reports.formats import charts, html, markdown, page_data, text
from otel_bridge.reports.formats.trace import Screen, drawn
from otel_bridge.reports.kinds import KINDS, Context, build
from otel_bridge.reports.timeline import Timeline
from otel_bridge.reports.words import shown
from otel_bridge.reports.work import Work
from tests.reports.work import DAY, agent, at, audit, chat, event, stage, task, tool
from tests.support.run import cli

MARKUP = "<img src=x>\"'>&amp;|**b**_i_`c`[l](u)![i](u)~~s~~\\ www.a.b x://y"
ESCAPES = "\x1b[2J\x1b]0;t\x07\x9b1m\r\n# h\u202e\u2028\x00"


def everywhere(words):
    """Tasks with these words in every place where a report shows a log's text."""
    quoted = {
        "decision": ("decision__text", "decision__rationale", "decision__agent", "strategy__name"),
        "violation": ("delegation__coordinator", "record__notes"),
        "flag": ("skill__name", "flag__text", "flag__kind"),
        "hook": ("hook__name", "hook__event"),
    }
    events = [event(name, **dict.fromkeys(keys, words)) for name, keys in quoted.items()]
    failed = agent(
        words,
        0,
        5,
        *(tool(words, 2, end, error=words, tool__repeat_of="1") for end in (3, 4)),
        chat(0, 1, words, output=1),
        tool(words, 1, 2, mcp__server=words, skill__name=words, error=words),
        error=words,
        error__summary=words,
        dispatch__parallelism="serial",
        dispatch__serial_blocker=words,
    )
    named = dict.fromkeys(("name", "project", "task__id", "task__type", "permission_mode"), words)
    work = audit(0, 9, stage(words, 0, 5, failed), *events, **named)
    # Past the privacy filter, which must not be the only guard.
    for node in work.root.walk():
        node.name = words
    return [work, task(0, 1, name=words, source="observe")]


class Parsed(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += "" if self.cdata_elem else data


def _inert(output):
    return all(line.isprintable() for line in output.split("\n"))


@pytest.mark.parametrize("kind", KINDS)
def test_markup_stays_text(kind):
    """Hostile words add no element or attribute to the page or the Markdown, and read the same."""
    built, tame = (
        build(kind, Work.of(everywhere(words)), Context(now=at(DAY))) for words in (MARKUP, "tame")
    )
    to_html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render

    for render in (html.render, lambda b: to_html(markdown.render(b.report))):
        hostile, plain = Parsed(render(built)), Parsed(render(tame))

        assert hostile.tags == plain.tags
        assert {name for name, _ in hostile.attributes} == {name for name, _ in plain.attributes}
        assert MARKUP in hostile.text
    assert not re.search(r"www\.|(?<!\\)://", markdown.render(built.report))
    assert MARKUP in text.render(built.report)


@pytest.mark.parametrize("kind", KINDS)
def test_escapes_stay_text(kind):
    """No format holds a control character, or a line that a log began."""
    tasks = everywhere(ESCAPES)
    built = build(kind, Work.of(tasks), Context())

    for output in (
        text.render(built.report),
        markdown.render(built.report),
        html.render(built),
        json.dumps(built.report.to_dict()),
        "\n".join(drawn(tasks[0], Screen())),
    ):
        assert _inert(output)
        assert "\n# h" not in output


def test_escapes_in_a_log_file(tmp_path):
    """The same holds from the file to the terminal, for all three commands."""
    words = f"a{ESCAPES}<b>"
    row = {"task_id": "t", "trace_id": "e", "dispatch_id": "d", "target_agent": words}
    row |= {"event_type": "failed", "error_summary": words, "created_at": "2026-05-18T10:00:00Z"}
    (tmp_path / "subagent-audit-log.jsonl").write_text(json.dumps(row) + "\n")

    for command in (["report"], ["query", "--by", "agent"], ["show", "t"]):
        result = cli(*command, tmp_path)

        assert "<b>" in result.stdout
        assert _inert(result.output)


def test_missing_values_say_so():
    """Each format names the figures and columns that the logs lack, and has no empty section."""
    built = build("session", Work.of([audit(0, 9)]), Context())

    for output in (text.render(built.report), markdown.render(built.report), html.render(built)):
        words = " ".join(Parsed(output).text.split())

        assert re.search(r"Estimated cost[ |]*not recorded", words)
        assert re.search(r"Not recorded: project, (type, )?tokens, est\. cost\.", words)
        assert "agent usage" not in words.lower()
        assert "$0" not in words


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (0.00001, "rate", "<0.1%"),
        (0.99999, "rate", ">99.9%"),
        (0.001, "usd", "<$0.01"),
        (999_999, "tokens", "1.0M"),
        (1_240, "estimate", "~1.2k"),
        (59_999, "ms", "1m 00s"),
        (3_599_900, "ms", "1h 00m"),
        (100.0, "number", "100"),
    ],
)
def test_rounding(value, unit, expected):
    """Rounding never turns something into nothing, nor shows sixty seconds."""
    assert shown(value, unit) == expected


def test_chart():
    """Bars stack by outcome, and a day with no work keeps its place."""
    tasks = [task(0, 1), task(0, 1), task(0, 1, error="x"), task(3 * DAY, 3 * DAY + 1)]

    (chart,) = charts.charts("session", *Timeline(Work.of(tasks)).periods())

    assert (chart.title, chart.top, chart.ends) == ("Tasks by day", 3, ("2026-05-18", "2026-05-21"))
    assert [bar.amounts for bar in chart.bars] == [[2, 1], [0, 0], [0, 0], [1, 0]]


@pytest.mark.parametrize("days", [0, 2, 60, 400, 1_900, 30_000])
def test_charts_hold_every_task(days):
    """Over any stretch of time there are few bars, and no task falls between them."""
    tasks = [task(n * days * DAY / 50, n * days * DAY / 50 + 1) for n in range(51)]

    _, periods = Timeline(Work.of(tasks)).periods()

    assert len(periods) < 90
    assert sum(period.amounts.get("tasks.success", 0) for period in periods) == 51


def _held(output):
    """The ids of the tasks that a page lists, and of those whose traces it has."""
    rows, traces = re.findall(r'id="t\w+-data">(.*?)</script>', output, re.DOTALL)
    if '"application/gzip" id=' in output:
        traces = gzip.decompress(b64decode(traces)).decode()
    listed = [row[0] for row in json.loads(rows)[1]]
    return listed, [
        one for one, trace in zip(listed, traces.split("\n")[::2], strict=True) if trace
    ]


def test_a_page_that_is_full(monkeypatch):
    """It keeps the costliest and the failed, counts all, and says what it left out."""
    monkeypatch.setattr(page_data, "MOST_BYTES", 10_000)
    tasks = [task(0, 9, chat(0, 1, output=1_000 * n)) for n in range(200, 0, -1)]
    tasks.append(task(0, 9, error="x"))

    output = page(tasks)

    listed, drawn = _held(output)
    wanted = [one.trace_id.hex() for one in tasks]
    assert 2 < len(drawn) < len(listed) < 100
    assert listed == [*wanted[: len(listed) - 1], wanted[-1]]
    assert {*wanted[:2], wanted[-1]} <= set(drawn)
    assert f"Left out: {201 - len(listed)} of 201 tasks" in output
    assert f"the traces of {len(listed) - len(drawn)} of the tasks" in output
    assert re.search(r"Tasks</dt><dd>201\b", output)


def test_the_page_is_bounded_whatever_the_text():
    """Long text that does not compress still leaves the page under 25 MB."""
    texts = (Random(seed).randbytes(4000).hex() for seed in range(4500))
    calls = [tool("A", 0, 1, error="x", error__summary=text) for text in texts]

    output = page(task(0, 9 + n, *calls[n::45]) for n in range(45))

    listed, drawn = _held(output)
    assert 20_000_000 < len(output.encode()) < 25_000_000
    assert 30 < len(drawn) < len(listed) == 45


def test_traces_that_fit_only_when_compressed():
    """Text that grows sixfold when escaped would fill the page, and no trace is left out."""

    def heavy(n):
        calls = [tool("A", 0, 1, error="x", error__summary=f"{k}" + "<" * 8000) for k in range(100)]
        return task(0, 9 + n, *calls)

    output = page(map(heavy, range(6)))

    assert len(output.encode()) < 5_000_000
    assert [len(ids) for ids in _held(output)] == [6, 6]
