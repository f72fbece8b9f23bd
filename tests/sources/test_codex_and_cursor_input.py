"""Codex and Cursor logs as people keep them, damaged, still growing, and full of secrets."""

import gzip
import json
import re
from collections import Counter
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_bridge.inputs.files import zstd
from otel_bridge.sources import codex, cursor
from tests.sources.reading import finished, jsonl, nodes, read, write
from tests.sources.rollouts import Rollout, family, stamp
from tests.sources.test_codex_stream import busy_run
from tests.sources.test_cursor import HOOKS, load, typical_lines
from tests.sources.test_cursor_transcripts import busy_conversation
from tests.support.otlp import Span
from tests.support.run import replayed

_OLD = Rollout("old", ids="none").prompt().shell("a").answer().prompt().answer().prompt()
# Each is a list of files, in the order in which they were begun.
LOGS = {
    "codex": (codex, [rollout.records for rollout in family()]),
    "codex-old": (codex, [_OLD.records, _OLD.fork().prompt().answer().prompt().records]),
    "cursor": (cursor, [typical_lines()]),
    "cursor-all-fields": (cursor, [load(HOOKS / "all-fields/telemetry/events.jsonl")]),
    "codex-stream": (codex, [busy_run()]),
    "cursor-transcript": (cursor, [busy_conversation()]),
}
BYSTANDERS = {
    codex: Rollout("bystander", 900).prompt().shell("a").answer().records,
    cursor: [
        {"event_id": kind, "ts": stamp(second), "event_type": kind, "session_id": "bystander"}
        for second, kind in enumerate(("sessionStart", "preToolUse", "postToolUse", "sessionEnd"))
    ],
}
each_log = pytest.mark.parametrize("name", LOGS)


def mapped(value, keys=str, values=lambda key, value: value, key=None):
    if isinstance(value, dict):
        return {keys(name): mapped(item, keys, values, name) for name, item in value.items()}
    if isinstance(value, list):
        return [mapped(item, keys, values, key) for item in value]
    return values(key, value)


def with_values(change):
    return lambda records: jsonl(mapped(records, values=change))


def with_times(change):
    return with_values(
        lambda key, value: (
            change(datetime.fromisoformat(value)) if key in ("timestamp", "ts") else value
        )
    )


def camel(key):
    return re.sub(r"_(.)", lambda match: match[1].upper(), key)


_WORDS = ("type", "role", "status", "reason", "event_type", "outcome", "collaboration_mode_kind")
FORMS = {
    "bom": lambda records: b"\xef\xbb\xbf" + jsonl(records),
    "utf-16": lambda records: jsonl(records).decode().encode("utf-16"),
    "crlf and blank lines": lambda records: jsonl(records).replace(b"\n", b"\r\n\r\n"),
    "no final newline": lambda records: jsonl(records).rstrip(),
    "joined lines": lambda records: jsonl(records).replace(b"}\n{", b"}{"),
    "title": lambda records: b"Exported log\n" + jsonl(records),
    "gzip": lambda records: gzip.compress(jsonl(records)),
    "zstd": lambda records: zstd.compress(jsonl(records)),
    "array": lambda records: json.dumps(records).encode(),
    "pretty array": lambda records: json.dumps(records, indent=2).encode(),
    "pretty objects": lambda records: "\n".join(json.dumps(r, indent=2) for r in records).encode(),
    "upper-case keys": lambda records: jsonl(mapped(records, str.upper)),
    "camel-case keys": lambda records: jsonl(mapped(records, camel)),
    "upper-case words": with_values(lambda key, value: value.upper() if key in _WORDS else value),
    "numbers as text": with_values(lambda _, value: str(value) if type(value) is int else value),
    "epoch": with_times(lambda time: round(time.timestamp() * 1000)),
    "zoned": with_times(lambda time: time.astimezone(timezone(timedelta(hours=9))).isoformat()),
}


def save(files):
    Path("logs").mkdir(exist_ok=True)
    paths = [Path(f"logs/{index}.jsonl") for index in range(len(files))]
    for path, data in zip(paths, files, strict=True):
        path.write_bytes(data)
    return paths


@each_log
@pytest.mark.parametrize("form", FORMS)
def test_forms(name, form):
    """Every ordinary way of keeping a log gives the spans of the clean one."""
    files = LOGS[name][1]
    expected = replayed(*save([jsonl(records) for records in files])).spans

    assert replayed(*save([FORMS[form](records) for records in files])).spans == expected != []


@each_log
def test_standard_input(name):
    """Files piped in one after another give the same spans."""
    files = [jsonl(records) for records in LOGS[name][1]]

    assert replayed("-", stdin=b"".join(files)).spans == replayed(*save(files)).spans


def test_jaeger(jaeger):
    """Both formats read back from a real Jaeger as the trees that were sent."""
    paths = [HOOKS, *(rollout.write() for rollout in family())]

    sent = replayed(*paths, "--endpoint", jaeger.http_endpoint).spans

    traces = {span.trace for span in sent}
    stored = [Span.of(span) for trace in traces for span in jaeger.spans(trace)]

    def facts(spans):
        # Jaeger stores an instant as one nanosecond.
        return sorted((s.id, s.parent, s.name, s.start, max(s.end, s.start + 1)) for s in spans)

    assert facts(stored) == facts(sent)
    assert len(traces) == 7


@each_log
@settings(max_examples=60)
@given(data=st.data())
def test_finished_tasks_never_change(name, data):
    """Whatever is finished in files cut at any bytes is exactly as in the whole files."""
    source, files = LOGS[name]
    whole = [jsonl(records) for records in files]
    # A fork's file is begun only after all that it copies has been written.
    cuts = [data.draw(st.integers(0, len(one))) for one in whole]
    if len(whole) > 1 and cuts[0] < len(whole[0]):
        cuts[-1] = 0
    expected = finished(read(source, *save(whole))[0])

    early = finished(
        read(source, *save([one[:cut] for one, cut in zip(whole, cuts, strict=True)]))[0]
    )

    assert expected
    assert early == {key: expected.get(key) for key in early}


def test_torn_line_holds_back_the_last_task():
    """Half a line after a turn's end means that its writer is at work."""
    whole = jsonl(Rollout().prompt().answer().prompt().answer().records)

    tasks, _ = read(codex, *save([whole + b'{"timestamp": "20']))

    assert [task.finished for task in tasks] == [True, False]


_ODD = [None, "", " ", "x", "\ud83d", "{", True, -1, 0, 1.5, 1e308, 2**70, [], [[]], {}, {"a": {}}]
_ODD += ["1980-01-02T00:00:00Z", "2199-01-01T00:00:00Z", "MCP:", "Task", "plan", float("nan")]


def _places(value):
    """Each container and key within a record."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from _places(item)


def damaged(files, random):
    """The files with a few values, lines and bytes replaced, moved or lost."""
    files = json.loads(json.dumps(files))
    places = [place for records in files for record in records for place in _places(record)]
    for _ in range(random.randint(0, 8)):
        holder, key = random.choice(places)
        alike = [other[key] for other, name in places if name == key]
        holder[key] = json.loads(json.dumps(random.choice(random.choice([_ODD, alike]))))
    for _ in range(random.randint(0, 8)):
        records = random.choice(files)
        record = records.pop(random.randrange(len(records))) if len(records) > 1 else records[0]
        for target in random.choices(files, k=random.randint(0, 2)):
            target.insert(random.randint(0, len(target)), record)
    result = [bytearray(jsonl(records)) for records in files]
    for _ in range(random.randint(0, 3)):
        data = random.choice(result)
        at = random.randint(0, len(data))
        data[at : at + random.choice([0, 1, 300])] = random.choice(
            [b"", b"\0", b"\xff", b"\n", b'"']
        )
    return result


@each_log
@settings(max_examples=40)
@given(random=st.randoms(use_true_random=True))
def test_damage(name, random):
    """Damage of any kind gives sound traces, and costs nothing of an undamaged log beside it."""
    other = write("other/log.jsonl", BYSTANDERS[LOGS[name][0]])
    expected = replayed(other, "--content", "full").spans
    paths = save(damaged(LOGS[name][1], random))

    run = replayed(*paths, other, "--content", "full")

    assert run.exit_code in (0, 1)
    assert [span for span in run.spans if span in expected] == expected != []


def _work(tasks):
    """Counts the tool calls by name, and the input tokens."""
    tools = Counter(tool.name for tool in nodes(tasks, "tool_call"))
    return tools, sum(call.usage.input for call in nodes(tasks, "model_call") if call.usage)


@each_log
def test_a_cut_line_costs_only_itself(name):
    """Whichever line is cut, it is reported, and the calls and tokens of the others survive."""
    source, files = LOGS[name]
    records = files[0]
    tools, tokens = _work(read(source, write("whole.jsonl", records))[0])

    for at, record in enumerate(records):
        cut = jsonl(records[:at]) + jsonl([record])[:15] + b"\n" + jsonl(records[at + 1 :])
        tasks, diagnostics = read(source, *save([cut]))

        kept_tools, kept_tokens = _work(tasks)
        own = re.findall(r'"input_tokens": (\d+)', json.dumps(record))[-1:]
        assert [problem.line for problem in diagnostics.problems] == [at + 1]
        assert (tools - kept_tools).total() <= 1 <= tools.total()
        assert tokens - sum(map(int, own)) <= kept_tokens <= tokens


MARKER, KEY = "confidential-plan", "sk-ant-api03-" + "Zq7" * 12


def _planted(source):
    text = f"{MARKER} {KEY}"
    if source == "codex":
        return [rollout.write() for rollout in family(text)]
    if source == "codex-stream":
        return [write("exec.jsonl", busy_run(text))]
    if source == "cursor-transcript":
        return [write("transcript.jsonl", busy_conversation(text))]
    free = {"summary": f"subagent desc={text}", "target": text, "shell_first_token": text}
    lines = [line | free for name in ("cursor", "cursor-all-fields") for line in LOGS[name][1][0]]
    actor = {"workspace_root": f"/srv/{text}/shop"}
    return [write("events.jsonl", [line | {"actor": actor, "error_class": text} for line in lines])]


@pytest.mark.parametrize("source", ["codex", "codex-stream", "cursor", "cursor-transcript"])
@pytest.mark.parametrize("content", ["none", "audit", "full"])
def test_privacy(source, content):
    """Text planted in every content field leaves only at full, and a key in it never does."""
    run = replayed(*_planted(source), "--content", content)
    text = run.text + json.dumps(run.summary)

    assert run.spans
    assert (MARKER in text) == (content == "full")
    assert KEY[:20] not in text
