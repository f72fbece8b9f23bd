"""However logs overlap and arrive, each call counts once, in reports and at a destination alike."""

import json
import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import corpus
from tests.support.otlp import assert_sound, spans_in, totals, with_role
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript, text, usage

PARTS = ("uncached_input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens")


def reported(*paths):
    summary = json.loads(cli("report", *paths, "--kind", "usage", "--json").stdout)["summary"]
    return tuple(summary[key] or 0 for key in ("model_calls", "tool_calls", *PARTS))


def fork_of(original, name, first, last):
    """Another session that opens with a copy of some of the original's records."""
    fork = Transcript(name, start=original.now)
    fork.records = [record | {"sessionId": name} for record in original.records[first:last]]
    return fork


def test_copy_that_finishes_a_turn(logs):
    """The turn is one task, with the outcome that only the copy knows."""
    original = Transcript("a").user().answer(tokens=usage(1)).close().user().tool("Read", "toolu_1")
    original.save(logs)
    fork_of(original, "b", 3, None).answer(tokens=usage(1000)).close().save(logs)

    run = replayed(logs)

    assert totals(run.spans) == reported(logs) == (3, 1, 9, 0, 300, 1011)
    assert [task.attributes["agentic.outcome"] for task in with_role(run.spans, "task")] == [
        "success"
    ] * 2
    assert run.summary["traces"] == 2


@settings(max_examples=25)
@given(st.randoms(use_true_random=False))
def test_generated_forks(tmp_path_factory, chance):
    """Reports, one replay and a replay after each file all give the count made here."""
    folder, out = tmp_path_factory.mktemp("logs"), tmp_path_factory.mktemp("out")
    sessions = [Transcript("s0").turn(chance.randint(0, 2)).turn().user().tool("Read", "toolu_x")]
    for number in range(1, chance.randint(2, 5)):
        original = chance.choice(sessions)
        first = chance.randrange(len(original.records))
        fork = fork_of(original, f"s{number}", first, chance.randint(first + 1, 40))
        fork.answer(tokens=usage(chance.randint(1, 999)))
        sessions.append(fork.close().turn() if chance.random() < 0.5 else fork)
    messages = [r["message"] for s in sessions for r in s.records if r["type"] == "assistant"]
    outputs = {message["id"]: message["usage"]["output_tokens"] for message in messages}

    for session in chance.sample(sessions, len(sessions)):
        session.save(folder)
        cli("replay", folder, "--out", out)

    whole = totals(replayed(folder).spans)
    assert (whole[0], whole[-1]) == (len(outputs), sum(outputs.values()))
    assert reported(folder) == totals(spans_in(out)) == whole


def growing_response(logs):
    session = Transcript().user()
    for output in (1, 40, 500):
        session.assistant(text("."), id="msg_1", tokens=usage(output)).save(logs)
        yield


def test_response_sent_short_is_corrected(logs):
    """Each growth is one more span below the call, and the cost adds up too."""
    for _ in growing_response(logs):
        cli("replay", logs, "--out", "out")

    sent, whole = spans_in("out"), replayed(logs).spans
    assert_sound(sent)
    assert [s.attributes["gen_ai.usage.output_tokens"] for s in sent[1:]] == [1, 39, 460]
    assert totals(sent) == totals(whole)
    cost = sum(span.attributes["agentic.cost.usd"] for span in sent[1:])
    assert cost == pytest.approx(whole[1].attributes["agentic.cost.usd"])


def test_resend_repeats_the_corrections(logs, receiver):
    """So a backend that keeps one span for each id still has the true total."""
    for _ in growing_response(logs):
        cli("replay", logs, "--endpoint", receiver.url)
    first = {span.id: totals([span]) for span in receiver.spans}
    receiver.spans.clear()

    cli("replay", logs, "--endpoint", receiver.url, "--resend")

    assert {span.id: totals([span]) for span in receiver.spans} == first
    assert totals(receiver.spans)[-1] == 500


def test_subagent_that_lands_before_its_parent(home):
    """The history ends with one task, and its calls are sent once."""
    folder = home / ".claude/projects/-shop"
    main = Transcript().user().call("Agent", "toolu_1", {"prompt": "Look"})
    main.subagent("a1").user("Look").answer().save(folder)
    cli("replay", "--out", "out")
    main.result("toolu_1", detail={"agentId": "a1"}, after=9).answer().close().save(folder)

    cli("replay", "--out", "out")
    cli("replay", "--out", "later")

    whole = replayed(folder).spans
    assert spans_in("later") == whole
    assert totals(spans_in("out")) == totals(whole) == (3, 1, 9, 0, 300, 30)


@pytest.mark.parametrize("part", ["claude-code", "codex"])
def test_old_logs_met_while_being_copied(home, part):
    """In any order and cut anywhere, the history and the tokens sent end as one replay gives."""
    chance, source = random.Random(1), corpus(part)
    folder = home / (".codex/sessions" if part == "codex" else ".claude/projects")
    files = sorted(path for path in source.rglob("*") if path.is_file())
    for share in (0.3, 0.5, 0.7):
        for path in chance.sample(files, int(len(files) * share)):
            copy, lines = folder / path.relative_to(source), path.read_bytes().splitlines(True)
            data = b"".join(lines[: chance.randint(0, len(lines))])
            data = data[: len(data) - chance.choice([0, 0, 7])]
            copy.parent.mkdir(parents=True, exist_ok=True)
            if not copy.exists() or len(data) > copy.stat().st_size:
                copy.write_bytes(data)
        cli("replay", "--out", "out")
    early = len(spans_in("out"))
    shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)

    cli("replay", "--out", "out")
    cli("replay", "--out", "later")

    whole = replayed(source).spans
    assert 0 < early < len(whole)
    assert {span.id: span for span in spans_in("later")} == {span.id: span for span in whole}
    assert totals(spans_in("out"))[2:] == totals(whole)[2:]


def test_text_from_a_copy_stays_at_its_level(home):
    """A call that was stored without text is finished by a copy that was stored with it."""
    usual = home / ".claude/projects/-shop"
    first = Transcript("a").user().call("Bash", "toolu_01AbCdEf", {"command": "echo PRIVATE"})
    path = first.save(usual)
    cli("report")
    path.unlink()
    copy = Transcript("b", start=first.now).user()
    copy.tool("Bash", "toolu_01AbCdEf", {"command": "echo PRIVATE"}, content="PRIVATE")
    copy.answer().close().save(usual)
    cli("report", "--content", "full")

    texts = [replayed("--content", level).text for level in ("none", "audit", "full")]

    assert ["PRIVATE" in one for one in texts] == [False, False, True]
