"""Claude Code's past under its own names, and the day on which its export takes over."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from otel_bridge.model import SECOND
from otel_bridge.otlp.native_names import TOKENS
from otel_bridge.otlp.points import CUMULATIVE_SUM, as_records, point
from otel_bridge.otlp.values import key_values
from tests.backends.prometheus import Prometheus, without_rules
from tests.native.support import Interactive
from tests.support.data import corpus
from tests.support.otlp import attributes, plain, points_in, requests_in, spans_in
from tests.support.run import cli, replayed
from tests.support.transcripts import START, Transcript, usage
from tests.upgrade.support import CORPUS_TOKENS, replay

DAY = 86_400
END = int(datetime(2026, 12, 1, tzinfo=UTC).timestamp())
PAST = ("--native-names", "--until", "2026-11-30")
TYPES = {"cache_read": "cacheRead", "cache_write": "cacheCreation"}


def totals(name, by="", folder="out"):
    """The last value of each series, added up."""
    last = {
        tuple(point.labels.items()): point.value
        for point in points_in(folder)
        if point.name == f"claude_code.{name}"
    }
    found = Counter()
    for labels, value in last.items():
        found[dict(labels).get(by, "")] += value
    return dict(found)


def events(folder="out"):
    groups = (group for request in requests_in(folder, "logs") for group in request["resourceLogs"])
    records = (record for group in groups for record in group["scopeLogs"][0]["logRecords"])
    return [attributes(r) for r in records if r["body"]["stringValue"] == "claude_code.api_request"]


def test_dashboards_made_for_the_export_show_the_corpus(prometheus, logs):
    """These are the kinds of query of Anthropic's dashboard and of claude-code-otel's."""
    # No session of the corpus opens a pull request.
    opened = {"content": "https://github.com/acme/shop/pull/7"}
    session = Transcript().user().tool("Bash", "toolu_1", {"command": "gh pr create"}, **opened)
    session.answer().close().save(logs)
    paths, job = (corpus("claude-code/projects"), logs), {"OTEL_SERVICE_NAME": "otel-collector"}
    to = "--endpoint", prometheus.otlp_endpoint, "--signals", "metrics", "--user", "u1"
    spans = replayed(*paths).spans

    def summed(name):
        return sum(span.attributes.get(name, 0) for span in spans)

    def distinct(*names):
        return len({tuple(map(s.attributes.get, names)) for s in spans if names[0] in s.attributes})

    def shown(metric, by=""):
        query = f'sum by ({by}) (increase(claude_code_{metric}_total{{job="otel-collector"}}[3y]))'
        found = prometheus.api("query", query=query, time=END)["result"]
        return {one["metric"].get(by, ""): float(one["value"][1]) for one in found}

    assert cli("replay", *paths, *PAST, *to, env=job).exit_code == 0
    assert cli("replay", logs, *PAST, *to, "--resend", env=job).exit_code == 0

    cost = summed("agentic.cost.usd")
    for metric, by, truth in (
        ("token_usage_tokens", "type", {TYPES.get(k, k): n for k, n in CORPUS_TOKENS.items()}),
        ("cost_usage_USD", "user_id", {"u1": cost}),
        ("session_count", "", {"": distinct("session.id")}),
        ("commit_count", "", {"": distinct("vcs.ref.head.revision", "session.id")}),
        ("pull_request_count", "", {"": distinct("vcs.change.id", "session.id")}),
        (
            "lines_of_code_count",
            "type",
            {kind: summed(f"agentic.tool.diff.{kind}") for kind in ("added", "removed")},
        ),
    ):
        assert shown(metric, by) == pytest.approx(truth, rel=0.03), metric
    by_model = shown("cost_usage_USD", "model")
    assert len(by_model) > 3 and sum(by_model.values()) == pytest.approx(cost, rel=0.03)


def exported(session, start):
    """What Claude Code would send of `worked`, with cumulative sums: a request every minute."""
    labels, first = key_values({"session.id": session, "type": "output"}), int(start.timestamp())
    for minute in range(2, 42):
        total = 2000.0 + 100 * (minute // 2)
        points = [point(labels, (first + minute * 60) * SECOND, total, (first + 60) * SECOND)]
        metrics = plain(list(as_records(TOKENS, CUMULATIVE_SUM, points)))
        yield {"resourceMetrics": [{"scopeMetrics": [{"metrics": metrics}]}]}


def worked(session, start):
    """4,000 output tokens in forty minutes, over half of them in the first call."""
    transcript = Transcript(session, start=start)
    for output in (2100, *[100] * 19):
        transcript.user(after=109).answer(after=10, tokens=usage(output)).close()
    return transcript


def test_no_gap_or_step_at_the_switch(start_collector, logs, tmp_path):
    """The same work is done twice a day, and the export is switched on at noon of the third."""
    starts = [START + timedelta(days=day, hours=hour) for day in range(5) for hour in (0, 4)]
    switch, name = START + timedelta(days=2, hours=2), "claude_code_token_usage_tokens_total"
    for number, start in enumerate(starts):
        worked(f"s{number}", start).save(logs)
    # It holds no present sample, so to it the export arrives as if live.
    with Prometheus(tmp_path / "prometheus", without_rules(tmp_path)) as prometheus:
        collector = start_collector("local.yaml", PROMETHEUS_URL=prometheus.url)
        to = "--endpoint", collector.http_endpoint, "--signals", "metrics"

        for number, start in enumerate(starts):
            for request in exported(f"s{number}", start) if start > switch else ():
                url = f"{collector.http_endpoint}/v1/metrics"
                collector.http.post(url, json=request).raise_for_status()
        replay(logs, *to)
        replay(logs, *to, "--native-names", "--until", switch.isoformat())

        first = int(START.replace(hour=0).timestamp()) + DAY
        for function, metric, error in (
            ("increase", name, 0.03),
            ("sum_over_time", "agentic_tokens", 0),
        ):
            query = f'sum({function}({metric}{{type="output"}}[1d]))'
            days = {"start": first, "end": first + 4 * DAY, "step": DAY}
            (series,) = prometheus.api("query_range", query=query, **days)["result"]
            daily = [float(value) for _, value in series["values"]]
            assert daily == pytest.approx([8000] * 5, rel=error)


def test_refuses_with_nothing_to_go_by(logs):
    """Nothing at all is written, and the message names both ways."""
    Transcript().turn().save(logs)

    result = replay(logs, "--native-names", "--out", "out", exit_code=2)

    assert "--until" in result.stderr and "export" in result.stderr
    assert not list(points_in("out"))


def test_watch_refuses(logs):
    """It would send a session before its export could arrive."""
    result = cli("watch", logs, *PAST, "--out", "out")

    assert result.exit_code == 2 and "--native-names" in result.stderr


@pytest.mark.parametrize("exported_as", ["both", "resumed"])
def test_session_with_an_export_is_left_out(logs, exported_as):
    """The export alone is enough to go by, also where it gives the session another id."""
    both = Interactive("both")
    both.save_log(logs)
    export = both.export.save(logs / "export.jsonl")
    export.write_text(export.read_text().replace('"both"', f'"{exported_as}"'))
    Transcript("earlier").turn().save(logs)

    result = replay(logs, "--native-names", "--out", "out")

    assert totals("session.count", "session.id") == {"earlier": 1}
    assert {event["session.id"] for event in events()} == {"earlier"}
    assert "have their own export" in result.stdout


def test_work_that_is_too_old(logs, receiver):
    """The run that first leaves it out fails, though a plain one met its task before."""
    Transcript().turn().save(logs)
    flags = ("replay", logs, "--endpoint", receiver.url, "--signals", "metrics", "--max-age")
    cli(*flags, "1h")

    first, second, raised = (cli(*flags, age, *PAST) for age in ("1h", "1h", "none"))

    assert (first.exit_code, second.exit_code, raised.exit_code) == (1, 0, 0)
    assert "too old" in first.stderr and "cover 1 more session" in raised.stdout


def test_export_that_was_added_to_the_history(home):
    """A team's archive tells which sessions to leave out, and other people's work is not sent."""
    usual, both = home / ".claude/projects/shop", Interactive("both")
    both.save_log(usual)
    Transcript("earlier").turn().save(usual)
    both.export.save("archive/logs.jsonl")
    Interactive("theirs").export.save("archive/logs-2.jsonl")
    assert cli("history", "add", "archive").exit_code == 0

    replay("--native-names", "--out", "out")

    assert totals("session.count", "session.id") == {"earlier": 1}
    assert {s.attributes["session.id"] for s in spans_in("out")} == {"both", "earlier"}


def test_stops_within_a_task_and_goes_on_later(logs):
    """A plain replay came first, and each later run adds only what is new."""
    session = Transcript().user().call("Read", "toolu_1", tokens=usage(5)).result("toolu_1")
    session.answer(after=3600, tokens=usage(70)).close().save(logs)
    replay(logs, "--out", "out", "--signals", "metrics,logs")

    replay(logs, "--out", "out", "--native-names", "--until", "2026-05-20T10:30")
    assert totals("token.usage", "type")["output"] == 5
    for _ in range(2):
        replay(logs, "--out", "out", *PAST)

    assert totals("token.usage", "type")["output"] == 75
    assert totals("session.count") == {"": 1}
    assert [event["output_tokens"] for event in events()] == [5, 70]


def test_lines_commits_and_pull_requests(logs):
    """Unchanged lines, a failed edit and a commit that was only looked at do not count."""
    patch = {"structuredPatch": [{"lines": [" a", "-b", "+c", "+d"]}, {"lines": ["-b", "+c"]}]}
    edit = {"old_string": "a\nb", "new_string": "a\nc"}
    session = Transcript().user().tool("Edit", "toolu_1", edit, detail=patch)
    session.tool("Edit", "toolu_2", edit).tool("Edit", "toolu_3", edit, error=True)
    session.tool("Write", "toolu_4", {"content": "x\ny\n"}, detail={"structuredPatch": []})
    for number, (command, output) in enumerate(
        [
            ("git commit -m x", "[main 1a2b3c4] x"),
            ("git log", "commit 5d6e7f8"),
            ("gh pr create", "https://github.com/acme/shop/pull/7"),
        ],
        5,
    ):
        session.tool("Bash", f"toolu_{number}", {"command": command}, content=output)
    session.answer().close().save(logs)

    replay(logs, *PAST, "--out", "out", "--content", "none", "--user", "dev@example.test")

    assert totals("lines_of_code.count", "type") == {"added": 6, "removed": 3}
    assert totals("commit.count", "user.email") == {"dev@example.test": 1}
    assert totals("pull_request.count") == {"": 1}


def test_event_has_the_fields_of_the_real_one():
    """For the same calls, they also have the same values."""
    folder = corpus("../native/claude-code/pair-2.1.257-excerpt")
    real = {event["request_id"]: event for event in events(folder)}

    replay(folder / "stream.jsonl", *PAST, "--out", "out")

    assert len(events()) == len(real) == 3
    for event in events():
        twin = real[event["request_id"]]
        ours = {"agentic.project", "vcs.repository.name", "otel_bridge.first_span_id"}
        assert event.keys() - twin.keys() <= ours
        same = ("event.name", "session.id", "model", "input_tokens", "cache_read_tokens")
        assert json.dumps([event[key] for key in same]) == json.dumps([twin[key] for key in same])


def test_backend_that_takes_deltas_gets_deltas(logs):
    """That is the form of the export which its dashboards already read."""
    Transcript().turn().turn().save(logs)

    replay(logs, *PAST, "--out", "out", "--backend", "signoz")

    outputs = [
        p.value for p in points_in("out") if p.name == TOKENS.name and "output" in p.labels.values()
    ]
    assert outputs == [10] * 4


def test_excluded_work_is_left_out(logs, tmp_path):
    """The config's exclude covers this route too."""
    Transcript("open").turn().save(logs)
    Transcript("closed", cwd="/home/dev/src/secret").turn().save(logs)
    (tmp_path / "config.toml").write_text('exclude = ["/home/dev/src/secret"]')

    replay(logs, *PAST, "--out", "out", "--config", tmp_path / "config.toml")

    assert totals("session.count", "session.id") == {"open": 1}


def test_work_that_is_excluded_later_stays_in_its_folder(logs, receiver, tmp_path):
    """`send` knows these records by their project."""
    Transcript(cwd="/home/dev/src/secret").turn().save(logs)
    replay(logs, *PAST, "--out", "out", "--signals", "metrics,logs")
    config = tmp_path / "config.toml"
    config.write_text('exclude = ["/home/dev/src/secret"]')

    cli("send", "out", "--endpoint", receiver.url, "--config", config)
    assert not receiver.requests
    cli("send", "out", "--endpoint", receiver.url)

    assert {request.path for request in receiver.requests} == {"/v1/metrics", "/v1/logs"}
