import gzip
import json
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_bridge.inputs.files import zstd
from tests.support.run import replayed
from tests.support.transcripts import Transcript


def story():
    main = Transcript().user("Café ☕").tool("Write", "t0", {"content": "a\nb\n"})
    main.tool("TodoWrite", "t1", {"todos": [{"content": "x", "status": "in_progress"}]})
    hook = {"type": "hook_progress", "hookEvent": "PreToolUse"}
    main.call("Bash", "t2").add("progress", data=hook, toolUseID="t2")
    main.result("t2", "Exit code 1", error=True).call("Agent", "t3", {"subagent_type": "Plan"})
    main.records += main.subagent("a1").user("Look").answer().records
    main.result("t3", detail={"agentId": "a1"}, after=5)
    main.add("system", subtype="api_error", error={"status": 500}, retryAttempt=1)
    return main.answer().close()


def mapped(value, change):
    """Apply `change(key, value) -> (key, value)` throughout."""
    if isinstance(value, list):
        return [mapped(item, change) for item in value]
    if isinstance(value, dict):
        return dict(change(key, mapped(item, change)) for key, item in value.items())
    return value


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def changed(change):
    return lambda session: lines(mapped(session.records, change))


def timed(write):
    return changed(lambda k, v: (k, write(datetime.fromisoformat(v)) if k == "timestamp" else v))


FORMS = {
    "bom": lambda s: b"\xef\xbb\xbf" + s.bytes(),
    "utf-16": lambda s: s.bytes().decode().encode("utf-16"),
    "utf-16-be without a mark": lambda s: s.bytes().decode().encode("utf-16-be"),
    "crlf": lambda s: s.bytes().replace(b"\n", b"\r\n"),
    "blank lines": lambda s: b"\n \n" + s.bytes().replace(b"\n", b"\n\n"),
    "no final newline": lambda s: s.bytes().rstrip(),
    "gzip": lambda s: gzip.compress(s.bytes()),
    "zstd": lambda s: zstd.compress(s.bytes()),
    "array": lambda s: json.dumps(s.records).encode(),
    "pretty array": lambda s: json.dumps(s.records, indent=2).encode(),
    "pretty objects": lambda s: "\n".join(json.dumps(r, indent=1) for r in s.records).encode(),
    "upper-case keys": changed(lambda k, v: (k.upper(), v)),
    "upper-case words": changed(lambda k, v: (k, v.upper() if k in ("type", "subtype") else v)),
    "numbers as text": changed(lambda k, v: (k, str(v) if type(v) in (int, bool) else v)),
    "epoch seconds": timed(lambda moment: moment.timestamp()),
    "epoch milliseconds": timed(lambda moment: int(moment.timestamp() * 1000)),
    "zoned": timed(lambda moment: moment.astimezone(timezone(timedelta(hours=-7))).isoformat()),
    "no zone": timed(lambda moment: moment.strftime("%Y-%m-%d %H:%M:%S")),
}


@pytest.mark.parametrize("form", FORMS)
def test_same_spans_as_a_clean_file(logs, form):
    """How a transcript was saved changes nothing."""
    path = story().save(logs)
    clean = replayed(path).spans
    path.write_bytes(FORMS[form](story()))

    run = replayed(path)

    assert (run.spans, run.summary["unreadable"]) == (clean, 0)
    assert any("no zone" in remark for remark in run.summary["remarks"]) == (form == "no zone")


def test_standard_input(logs):
    """It gives what the file gives."""
    assert replayed("-", stdin=story().bytes()).spans == replayed(story().save(logs)).spans


def test_ambiguous_date_is_named(logs):
    """The message has the line, and the other records go through."""
    session = Transcript().turn().turn()
    session.records[1]["timestamp"] = "05/06/2026 10:00"
    session.save(logs)

    run = replayed(logs)

    (problem,) = run.summary["problems"]
    assert (problem["line"], "ambiguous" in problem["cause"]) == (2, True)
    assert run.summary["traces"] == 2


JUNK = st.sampled_from([None, -1, 2**70, 1.5, "", "x", "t2", "a1", True, [], [[]], {}, {"a": {}}])


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


@settings(max_examples=150)
@given(st.data())
def test_damage_breaks_no_invariant(logs, data):
    """With values replaced, records shuffled and bytes cut out, what comes out is still sound."""
    records = story().records
    for _ in range(data.draw(st.integers(0, 8))):
        holder, key = data.draw(st.sampled_from(list(places(records))))
        holder[key] = json.loads(json.dumps(data.draw(JUNK)))
    if data.draw(st.booleans()):
        records = data.draw(st.permutations(records + records[:3]))
    damaged = data.draw(st.sampled_from([lines(records), json.dumps(records, indent=1).encode()]))
    cut = data.draw(st.integers(0, len(damaged)))
    (logs / "s1.jsonl").write_bytes(damaged[:cut] + damaged[cut + data.draw(st.integers(0, 300)) :])

    run = replayed(logs, "--content", "full", "--settle", 0, "--signals", "traces,metrics,logs")

    assert run.summary["spans"] == len(run.spans)
