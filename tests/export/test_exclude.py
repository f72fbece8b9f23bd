"""Excluded work leaves by no route."""

import json
import re
import shutil
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from otel_bridge import FallbackSpanExporter
from otel_bridge.model import ids
from otel_bridge.privacy.exclusion import described_places, parse
from otel_bridge.readers.call_text import in_its_folders, note_command
from otel_bridge.settings import places
from tests.join import job
from tests.native.sessions import Copilot, Qwen
from tests.native.support import Export, save
from tests.sources import factory_db, test_cursor
from tests.sources.agents import test_opencode as opencode
from tests.sources.editors import test_cline as cline
from tests.sources.rollouts import Rollout
from tests.support.otlp import points_in, spans_in, totals
from tests.support.receiver import Answer
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript

SECRET = "/home/dev/clients/acme"


def exclude(*entries):
    path = places.new_config()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"exclude = {json.dumps(entries)}")


def two_projects(folder):
    """One task of four spans in each."""
    Transcript("open").turn().save(folder)
    Transcript("secret", cwd=SECRET).turn().save(folder)


def sessions(spans):
    return [span.attributes["session.id"] for span in spans]


@pytest.mark.parametrize(
    ("entry", "url", "covered"),
    [
        (SECRET, "", True),
        ("/home/dev/clients/", "", True),
        ("/HOME/dev/clients/*", "", True),
        ("\\home\\dev\\clients", "", True),
        ("/home/dev/client", "", False),
        ("/srv/acme", "", False),
        ("Acme", "", True),
        ("acm", "", False),
        ("org/acme", "", True),
        ("org/acme", "https://example.com/org/acme", True),
        ("git@example.com:org/acme.git", "https://example.com/org/acme", True),
        ("other/acme", "https://example.com/org/acme", False),
    ],
)
def test_entries(entry, url, covered):
    """A folder covers all below it, and a repository goes by as much of its address as is known."""
    about = {
        "agentic.project": "acme",
        "vcs.repository.name": "acme",
        "vcs.repository.url.full": url,
    }

    where = described_places(about, ids.folder_ids(SECRET))

    assert bool(parse([entry], Path()).reason(where, about)) == covered


def test_wildcard_is_refused(logs):
    """It would match nothing, and the work would leave."""
    exclude("~/clients/*/api")

    result = cli("replay", logs, "--out", "out")

    assert (result.exit_code, "wildcards" in result.stderr, Path("out").exists()) == (
        2,
        True,
        False,
    )


@pytest.mark.parametrize(
    "flags", [(), ("--trace-per", "session"), ("--shift", "now"), ("--resend",)]
)
def test_replay(logs, flags):
    """No signal has a word of it, and it is counted."""
    two_projects(logs)
    exclude("/home/dev/clients")

    run = replayed(logs, "--signals", "traces,metrics,logs", "--content", "full", *flags)

    assert set(sessions(run.spans)) == {"open"} and "acme" not in run.text
    assert run.summary["skipped"]["tasks that exclude covers"] == 1


def test_history_without_its_logs_and_lifting(home, receiver):
    """The history knows the folder though it holds no path, and the work goes once it may."""
    two_projects(home / ".claude/projects/p")
    cli("replay", "--no-default-out")
    (home / ".claude/projects/p/secret.jsonl").unlink()
    exclude("/home/dev/clients")

    cli("replay", "--endpoint", receiver.url)
    assert sessions(receiver.spans) == ["open"] * 4

    exclude()
    cli("replay", "--endpoint", receiver.url)
    assert sessions(receiver.spans) == ["open"] * 4 + ["secret"] * 4


@pytest.mark.parametrize("flags", [(), ("--config", "otel-bridge.toml")])
def test_another_config_file_does_not_lift_it(logs, flags):
    """The user's own list stands, whether the other file was found or named."""
    two_projects(logs)
    exclude("acme")
    Path("otel-bridge.toml").write_text("exclude = []")

    assert set(sessions(replayed(logs, *flags).spans)) == {"open"}


@pytest.mark.parametrize("signal", ["traces", "metrics"])
def test_fallback(logs, replay, receiver, fallback, signal):
    """What was kept before the folder was excluded stays back, and is not taken for delivered."""
    two_projects(logs)
    receiver.script = [Answer(503)]
    kept = replay(receiver.url, "--retry-for", 0, "--signals", signal).summary["deliveries"][0][
        "kept"
    ]
    exclude("/home/dev/clients")

    drained = json.loads(cli("send", "--endpoint", receiver.url, "--json").stdout)["deliveries"][0]

    assert (2 * drained["delivered"], list(fallback.rglob("*.jsonl"))) == (kept, [])
    assert "secret" not in sessions(receiver.spans)
    exclude()
    assert (
        2 * replay(receiver.url, "--signals", signal).summary["deliveries"][0]["delivered"] == kept
    )


@pytest.mark.parametrize("entry", [SECRET, "acme", "/home/dev/clients"])
def test_send(home, receiver, entry):
    """Files that were written before are sifted, also where a root comes after its spans."""
    two_projects(home / ".claude/projects/p")
    cli("replay", "--out", "out", "--signals", "traces,metrics")
    (path,) = Path("out").glob("traces*")
    request = json.loads(path.read_text())
    request["resourceSpans"][0]["scopeSpans"][0]["spans"].reverse()
    path.write_text(json.dumps(request))
    exclude(entry)

    summary = json.loads(cli("send", "out", "--endpoint", receiver.url, "--json").stdout)

    assert sessions(receiver.spans) == ["open"] * 4
    written = json.loads(cli("replay", "--out", "m", "--signals", "metrics", "--json").stdout)
    assert summary["deliveries"][1]["delivered"] == written["deliveries"][0]["delivered"] > 0


@pytest.mark.parametrize("beside", ["ledger", "history", "nothing"])
def test_send_of_a_deep_folder(home, receiver, beside):
    """Files name only its last part. What nothing else can place stays until it is cleared."""
    folder = home / (".claude/projects/p" if beside == "history" else "logs")
    Transcript("open").turn().save(folder)
    Transcript("secret", cwd=f"{SECRET}/2025/billing/api").turn().save(folder)
    cli("replay", *[folder] * (beside != "history"), "--out", "out", "--signals", "traces,metrics")
    if beside != "ledger":
        shutil.rmtree("out/.otel-bridge")
    exclude("/home/dev/clients")
    send = ("send", "out", "--endpoint", receiver.url, "--json")

    summary = json.loads(cli(*send).stdout)

    if beside == "nothing":
        assert receiver.requests == [] and '"!shop"' in "".join(summary["skipped"])
        exclude("/home/dev/clients", "!shop")
        summary = json.loads(cli(*send).stdout)
    assert sessions(receiver.spans) == ["open"] * 4
    assert 2 * summary["deliveries"][1]["delivered"] == len(list(points_in("out")))


def test_send_of_spans_without_their_root(logs, receiver):
    """The rest of a task that grew says nothing of where it is from."""
    session = Transcript("secret", cwd=SECRET).user().call("Read", "t1")
    session.save(logs)
    cli("replay", logs, "--out", "out", "--settle", 0)
    next(Path("out").glob("traces*")).unlink()
    session.result("t1").answer().close().save(logs)
    cli("replay", logs, "--out", "out")
    shutil.rmtree("out/.otel-bridge")
    exclude("acme")

    summary = json.loads(cli("send", "out", "--endpoint", receiver.url, "--json").stdout)

    assert (receiver.spans, sum(summary["skipped"].values())) == ([], len(spans_in("out")))
    assert spans_in("out")


def test_log_that_names_only_a_repository(logs, receiver):
    """It may lie in any excluded folder. Only the list with that folder can say otherwise."""
    job.their_ledger(logs)
    for path in logs.iterdir():
        path.write_text(re.sub(r'"/[^"]*shop"', '"shop"', path.read_text()))
    exclude("/home/dev/clients")
    Path("otel-bridge.toml").write_text('exclude = ["!shop"]')

    held = cli("replay", logs, "--endpoint", receiver.url)
    assert (receiver.spans, '"!shop" in exclude' in held.stdout) == ([], True)

    exclude("/home/dev/clients", "!shop")
    cli("replay", logs, "--endpoint", receiver.url)
    assert receiver.spans


@pytest.mark.parametrize("signal", ["metrics", "logs"])
def test_native_names_in_the_fallback(logs, replay, receiver, signal):
    """They stay back by their folder, and go once when it is no longer excluded."""
    two_projects(logs)
    flags = (receiver.url, "--native-names", "--until", "2026-06-01", "--signals", signal)
    receiver.script = [Answer(503)]
    kept = replay(*flags, "--retry-for", 0).summary["deliveries"][0]["kept"]
    exclude("/home/dev/clients")

    held = replay(*flags).summary["deliveries"][0]
    exclude()
    lifted = replay(*flags).summary["deliveries"][0]

    assert 2 * held["delivered"] == 2 * lifted["delivered"] == kept > 0


def test_piped_work_in_the_fallback(logs, receiver, fallback):
    """The fallback may be its only copy, so it is set aside and not deleted."""
    Transcript("open").turn().save(logs)
    cli("replay", logs, "--out", "out")
    send = ("send", "--endpoint", receiver.url, "--retry-for", 0)
    receiver.script = [Answer(503)]
    cli(*send, "-", stdin=next(Path("out").glob("traces*")).read_bytes())
    exclude("/home/dev/clients")

    cli(*send)

    assert (receiver.spans, spans_in(fallback)) == ([], spans_in("out"))


@pytest.mark.parametrize(
    ("entry", "folder", "sent"),
    [
        ("/home/dev/clients", SECRET, False),
        ("acme", SECRET, False),
        ("org/acme", SECRET, False),
        ("/home/dev/src/shop/keys", "/home/dev/src/shop/keys/old", False),
        ("keys", "/home/dev/src/shop/keys", True),
        ("/home/dev/clients", "/home/dev/src/tools", True),
    ],
)
def test_subagent_in_another_folder(logs, entry, folder, sent):
    """A task stays in when one of its subagents worked in an excluded place."""
    main = Transcript("s1").user().call("Agent", "toolu_1")
    main.subagent("a1", cwd=folder).user().answer().save(logs)
    main.result("toolu_1", detail={"agentId": "a1"}, after=5).answer().close().save(logs)
    exclude(entry)

    run = replayed(logs, "--content", "full")

    assert totals(run.spans)[0] == 3 * sent
    assert folder not in run.text


@pytest.mark.parametrize("entry", ["/home/dev/clients", "acme", "org/acme"])
def test_task_that_moves(logs, entry):
    """It stays in although it began and ended elsewhere, and the tasks around it go."""
    session = Transcript().turn().user().call("Glob", "toolu_a", cwd=f"{SECRET}/api/v2")
    session.result("toolu_a", content="plans").answer().close().turn().save(logs)
    exclude(entry)

    run = replayed(logs, "--content", "full")

    assert run.summary["skipped"]["tasks that exclude covers"] == 1
    assert len({span.trace for span in run.spans}) == 2 and "plans" not in run.text


@pytest.mark.parametrize(
    ("tool", "given", "sent"),
    [
        ("Bash", {"command": f"cd {SECRET} && make"}, False),
        ("Bash", {"command": "cd ..; cd ../clients; make"}, False),
        ("Bash", {"command": '(cd "$HOME/clients/a b" && make)'}, False),
        ("Bash", {"command": "cd && git -C clients log"}, False),
        ("Bash", {"command": "cat ~/clients/acme/a.md"}, False),
        ("Bash", {"command": "ls ../../clients"}, False),
        ("Bash", {"command": f"npm test --prefix={SECRET}"}, False),
        ("Bash", {"command": f"{SECRET}/run.sh"}, False),
        ("Bash", {"command": "D=~/clients; ls $D"}, False),
        ("Bash", {"command": 'for f in "$HOME/clients"/*; do wc $f; done'}, False),
        ("Bash", {"command": f"python -c \"print(open('{SECRET}/a').read())\""}, False),
        ("Bash", {"command": "cd /srv && cd - && ls ../../clients"}, False),
        ("Bash", {"command": "pushd /srv; popd; ls ../../clients"}, False),
        ("Bash", {"command": "cd docs && cd - && cat clients/a.py"}, True),
        ("Bash", {"command": f"curl https://example.com{SECRET}"}, True),
        ("Read", {"file_path": f"{SECRET}/a.py"}, False),
        ("Grep", {"pattern": "x", "path": "../../clients"}, False),
        ("Bash", {"command": "cd ../tools && cat clients/a.py /home/dev/clients2"}, True),
        ("Write", {"file_path": "a.md", "content": f"cd {SECRET}"}, True),
    ],
)
def test_call_that_reaches_into_it(logs, tool, given, sent):
    """Claude Code puts its folder back after such a command, so only the call tells."""
    Transcript().user().tool(tool, "toolu_1", given).answer().close().save(logs)
    exclude("/home/dev/clients")

    assert bool(replayed(logs).spans) == sent


@pytest.mark.parametrize(
    "step",
    [
        lambda log: log.shell("c1").add("turn_context", turn_id=log.turn_id, cwd=SECRET),
        lambda log: log.tool("exec_command", "c1", "ok", {"cmd": "ls", "workdir": SECRET}),
        lambda log: log.tool("shell", "c1", "ok", {"command": ["ls"], "workdir": "../clients"}),
        lambda log: log.done("CommandExecution", id="c1", command=["ls"], cwd=f"file://{SECRET}"),
        lambda log: log.item(
            "custom_tool_call",
            name="exec",
            call_id="c1",
            input=f"await tools.exec_command({{cmd: line, workdir: '{SECRET}'}})",
        ).output("c1", "ok"),
    ],
)
def test_codex_turn_that_moves(logs, step):
    """Its settings or one command name the other folder."""
    step(Rollout().prompt()).answer().write(logs)
    exclude("/home/dev/clients")

    assert replayed(logs).summary["skipped"]["tasks that exclude covers"] == 1


def test_sessions_that_move_while_a_turn_runs(logs):
    """Qwen Code gives the folder on each record, and Copilot CLI when it changes."""
    qwen, copilot = Qwen(), Copilot()
    next(one for one in qwen.log if one["type"] == "assistant")["cwd"] = SECRET
    copilot.log[0]["data"]["context"] = {"cwd": "/src/shop"}
    for at, folder in ((4, "/src/shop"), (3, SECRET)):
        moved = {"type": "session.context_changed", "id": folder, "data": {"cwd": folder}}
        copilot.log.insert(at, copilot.log[at - 1] | moved)
    save(logs / "qwen.jsonl", [one | {"version": "0.21.0"} for one in qwen.log])
    save(logs / "c1/events.jsonl", copilot.log)
    exclude("/home/dev/clients")

    assert replayed(logs).summary["skipped"]["tasks that exclude covers"] == 2


def test_export_alone_that_names_an_excluded_path():
    """Clearing the doubt about exports does not clear what one of them shows."""
    export = Export("github-copilot", "", **{"gen_ai.conversation.id": "c1"})
    given = {"gen_ai.tool.name": "view", "gen_ai.tool.call.arguments": f'{{"path":"{SECRET}/a"}}'}
    export.span("invoke_agent", 0, 7, 1).span("execute_tool", 2, 3, 2, 1, **given)
    exclude("/home/dev/clients", "!unknown")

    assert replayed(export.save("export.jsonl"), "--content", "full").spans == []


def _told(folder):
    return f"<environment_details>\n# Current Working Directory ({folder}) Files"


def _cline_panel(*folders):
    requests = (cline.request(at, _told(one)) for at, one in enumerate(folders, 1))
    return cline.save([cline.say(0, "task", "Run"), *requests])


def _cline_messages(first, *others):
    texts = [f"<task>\nRun\n</task>{_told(first)}", *map(_told, others)]
    asked = ({"role": "user", "content": [{"type": "text", "text": text}]} for text in texts)
    answer = {"role": "assistant", "content": [{"type": "text", "text": "Done"}]}
    messages = [one for question in asked for one in (question, answer)]
    return cline.save(messages, "api_conversation_history.json")


def _opencode(first, *others):
    moves = (
        opencode.row(at, "location-switched", location={"directory": one})
        for at, one in enumerate(others, 50)
    )
    steps = opencode.step(2, opencode.part("shell")), *moves, opencode.step(60)
    path = Path("session.json")
    path.write_text(json.dumps(opencode.session(*steps, location={"directory": first})[0]))
    return path


def _cursor(*folders):
    fields = ({"tool_name": "Read", "actor": {"cwd": one}} for one in folders)
    return test_cursor.log(*((at, "postToolUse", "s1", one) for at, one in enumerate(fields)))


def _factory(*folders):
    calls = (factory_db.tool("Post", at, f"t{at}", cwd=one) for at, one in enumerate(folders))
    return factory_db.with_events(*calls)


@pytest.mark.parametrize("write", [_cline_panel, _cline_messages, _opencode, _cursor, _factory])
@pytest.mark.parametrize("folder", [SECRET, "/home/dev/tools"])
def test_other_agents_that_move(write, folder):
    """The task begins and ends in one folder, and only its log's records tell of another."""
    log = write("/home/dev/shop", folder, "/home/dev/shop")
    exclude("/home/dev/clients")

    run = replayed(log, "--settle", "0")

    assert run.summary["skipped"].get("tasks that exclude covers", 0) == (folder == SECRET)
    assert bool(run.spans) == (folder != SECRET)


@pytest.mark.parametrize(
    ("line", "sent"),
    [
        ("ls /usr/lib/x/api /tmp/api", True),
        ("rg /api/orders", True),
        ("cat ~/.cache/api/a ../web/node_modules/api/a.js", True),
        ("cat 'C:\\Program Files\\api\\a.txt'", True),
        ("cat api/a.py", True),
        ("cd /tmp/api && make", False),
        ("git -C /tmp/api log", False),
        ("cat ../api/a.py", False),
        ("cat /workspace/api/a.py", False),
        ("cat ~/.codex/worktrees/1a2b/api/a.py", False),
        ("cat 'D:\\code\\api\\a.py'", False),
    ],
)
def test_name_in_a_path(logs, line, sent):
    """It is that repository where people keep such, or where the task went to work."""
    Transcript().user().tool("Bash", "toolu_1", {"command": line}).answer().close().save(logs)
    exclude("api")

    assert bool(replayed(logs).spans) == sent


@pytest.mark.parametrize("line", ["cat ~/clients/acme/a.md", "cd .."])
def test_name_that_is_also_above_the_task(logs, line):
    """The task began in no project of that name, but it went into one."""
    session = Transcript(cwd="/home/dev/forks/acme/tool").user()
    session.tool("Bash", "toolu_1", {"command": line}).answer().close().save(logs)
    exclude("acme")

    assert replayed(logs).spans == []


def test_long_lines_give_few_paths():
    """Neither a chain of moves nor many working folders multiplies what is kept of a line."""
    moves = note_command({}, "cd a;" * 4000)
    script = "".join(f"run({{cwd: '/w{n}'}});" for n in range(300))

    assert sum(map(len, moves)) < 300_000
    assert len(in_its_folders([f"{n}/a" for n in range(300)], script)) < 3000


def test_copy_that_went_further(logs):
    """The task is made of both logs, so it has been wherever either has."""
    session = Transcript().user().tool("Glob", "toolu_1")
    session.save(logs, "a")
    session.tool("Read", "toolu_2", {"file_path": f"{SECRET}/a.py"}).answer().save(logs / "z", "b")
    exclude("/home/dev/clients")

    assert replayed(logs).spans == []


@pytest.mark.parametrize("entries", [("/srv/other",), ("/home/dev/clients", "!unknown")])
def test_task_with_paths_but_no_folder(logs, entries):
    """Its own folder is still in doubt, and settling that does not clear where it went."""
    session = Transcript(cwd=None).user().tool("Read", "toolu_1", {"file_path": f"{SECRET}/a.py"})
    session.answer().close().save(logs)
    exclude(*entries)

    assert replayed(logs).spans == []


def test_subagent_that_was_added_apart(logs):
    """So it does when the history has put the two together."""
    main = Transcript("s1").user().call("Agent", "toolu_1")
    inner = main.subagent("a1", cwd=SECRET).user().answer().save(logs / "inner")
    main.result("toolu_1", detail={"agentId": "a1"}, after=5).answer().close()
    for file in (inner, main.save(logs / "main")):
        cli("history", "add", file, "--own")
    assert len({span.trace for span in replayed("--include-imported").spans}) == 1
    exclude("/home/dev/clients")

    assert replayed("--include-imported").spans == []


def test_codex_subagent_in_another_folder(logs):
    """Its thread has a folder of its own."""
    main = Rollout().prompt()
    child = main.spawn("inner").prompt().answer()
    main.answer().write(logs)
    file = child.write(logs)
    file.write_text(file.read_text().replace("/home/dev/shop", SECRET))
    exclude("/home/dev/clients")

    assert replayed(logs).summary["skipped"]["tasks that exclude covers"] == 1


def test_joined_run(logs):
    """An excluded run is neither joined to its dispatch nor linked to it."""
    job.their_ledger(logs / "brain")
    job.caller(logs / "transcripts")
    exclude("/home/dev/src")

    run = replayed(logs, "--join")

    assert run.spans and totals(run.spans)[:2] == (0, 0)
    assert not any(span.links for span in run.spans)


def test_run_of_an_excluded_dispatch(logs):
    """It goes in a trace of its own."""
    job.their_ledger(logs / "brain")
    alone = replayed(job.caller(logs / "transcripts")).spans
    for path in (logs / "brain").iterdir():
        path.write_text(path.read_text().replace("shop", "acme"))
    (root,) = (span for span in replayed(logs / "brain").spans if not span.parent)
    exclude(root.attributes["agentic.project"])

    assert replayed(logs, "--join").spans == alone


def test_program_in_an_excluded_folder(receiver, fallback):
    """Its own exporter neither sends nor keeps its spans."""
    exclude(str(Path.cwd()))
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(FallbackSpanExporter(receiver.url)))

    provider.get_tracer("test").start_span("work").end()
    provider.shutdown()

    assert (receiver.requests, spans_in(fallback)) == ([], [])
